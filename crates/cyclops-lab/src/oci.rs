//! Container images of one layer, written without a container engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::{Error, Result, binaries::ARCHITECTURE, process::output_of};

const PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Equal files give an equal archive: it has no times, and everything belongs to root.
pub struct Image {
    /// The name with its registry and tag, which is how containerd looks an image up.
    name: String,
    config: Value,
    entries: BTreeMap<PathBuf, Entry>,
}

enum Entry {
    File { content: Vec<u8>, mode: u32 },
    Link(PathBuf),
}

impl Image {
    /// `config` is the `config` object of the OCI image specification.
    pub fn new(name: &str, mut config: Value) -> Self {
        config["Env"] = json!([PATH]);
        Self { name: name.to_owned(), config, entries: BTreeMap::new() }
    }

    pub fn add_file(&mut self, path: impl AsRef<Path>, content: impl Into<Vec<u8>>) {
        self.add(path.as_ref(), Entry::File { content: content.into(), mode: 0o644 });
    }

    pub fn add_link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.add(path.as_ref(), Entry::Link(target.into()));
    }

    /// Adds every regular file below `folder`.
    pub fn add_folder(&mut self, path: impl AsRef<Path>, folder: &Path) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, kind) = (path.as_ref().join(entry.file_name()), entry.file_type()?);
            if kind.is_dir() {
                self.add_folder(path, &entry.path())?;
            } else if kind.is_file() {
                self.add_file(path, fs::read(entry.path())?);
            }
        }
        Ok(())
    }

    pub fn add_static_program(&mut self, path: impl AsRef<Path>, program: &Path) -> Result<()> {
        self.add(path.as_ref(), Entry::File { content: fs::read(program)?, mode: 0o755 });
        Ok(())
    }

    /// Adds a program, with the loader and the shared libraries that it uses on this host.
    pub async fn add_program(&mut self, path: impl AsRef<Path>, program: &Path) -> Result<()> {
        self.add_static_program(path, program)?;
        // Cargo's LD_LIBRARY_PATH would name folders that the image's loader does not search.
        let args = [Path::new("--unset=LD_LIBRARY_PATH"), Path::new("ldd"), program];
        let listing = output_of("env", args, "", Duration::from_mins(1)).await?;
        if let Some(missing) = listing.lines().find(|line| line.contains("not found")) {
            let (program, missing) = (program.display(), missing.trim());
            return Err(Error::Setup(format!("{program} needs a library: {missing}")));
        }
        let mut libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.try_for_each(|library| self.add_static_program(library, Path::new(library)))
    }

    fn add(&mut self, path: &Path, entry: Entry) {
        self.entries.insert(path.strip_prefix("/").unwrap_or(path).to_owned(), entry);
    }

    /// Writes the image's files into a folder.
    pub fn unpack(&self, folder: &Path) -> Result<()> {
        Ok(tar::Archive::new(&self.layer()?[..]).unpack(folder)?)
    }

    /// Writes an OCI archive, with the index of Docker's format too. Returns the manifest's digest.
    pub fn write(&self, path: &Path) -> Result<String> {
        let mut archive = Builder::new(File::create(path)?);
        let mut add_blob = |media_type: &str, content: &[u8]| {
            let hash = hex::encode(Sha256::digest(content));
            let path = format!("blobs/sha256/{hash}");
            append_file(&mut archive, Path::new(&path), content, 0o644)?;
            let descriptor = json!({
                "mediaType": format!("application/vnd.oci.image.{media_type}"),
                "digest": format!("sha256:{hash}"),
                "size": content.len(),
            });
            Ok::<_, Error>((path, descriptor))
        };
        let (layer_path, layer) = add_blob("layer.v1.tar", &self.layer()?)?;
        let config = json!({
            "architecture": ARCHITECTURE,
            "os": "linux",
            "config": self.config,
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let (config_path, config) = add_blob("config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config,
            "layers": [layer],
        });
        let (_, mut manifest) = add_blob("manifest.v1+json", manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({
            "io.containerd.image.name": self.name,
            "org.opencontainers.image.ref.name": self.name,
        });
        let for_docker =
            json!([{ "Config": config_path, "RepoTags": [self.name], "Layers": [layer_path] }]);
        for (name, content) in [
            ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
            ("index.json", json!({ "schemaVersion": 2, "manifests": [manifest] })),
            ("manifest.json", for_docker),
        ] {
            append_file(&mut archive, Path::new(name), content.to_string().as_bytes(), 0o644)?;
        }
        archive.finish()?;
        Ok(manifest["digest"].as_str().unwrap_or_default().to_owned())
    }

    fn layer(&self) -> Result<Vec<u8>> {
        let mut layer = Builder::new(Vec::new());
        let folders: BTreeSet<_> =
            self.entries.keys().flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in folders.into_iter().filter(|folder| !folder.as_os_str().is_empty()) {
            layer.append_data(&mut header(EntryType::Directory, 0o755, 0), folder, &[][..])?;
        }
        for (path, entry) in &self.entries {
            match entry {
                Entry::File { content, mode } => append_file(&mut layer, path, content, *mode)?,
                Entry::Link(target) => {
                    layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                }
            }
        }
        Ok(layer.into_inner()?)
    }
}

fn append_file(to: &mut Builder<impl Write>, path: &Path, content: &[u8], mode: u32) -> Result<()> {
    Ok(to.append_data(&mut header(EntryType::Regular, mode, content.len()), path, content)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}
