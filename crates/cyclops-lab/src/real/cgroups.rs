//! A cgroup of the lab's own in each hierarchy, beneath the one that this process is in.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// Takes the folders of cgroups, then `--` and a command, which it runs in them.
const JOIN: &str = r#"until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done
shift
exec "$@""#;

/// The default is 1,024.
const FAVOURED_SHARES: u32 = 32 * 1024;

pub(super) struct Cgroups {
    pub(super) folders: Vec<PathBuf>,
}

impl Cgroups {
    /// Names the cgroups, without making them.
    pub(super) fn named(name: &str) -> Result<Self> {
        let own = folders_of(
            &fs::read_to_string("/proc/self/cgroup")?,
            &fs::read_to_string("/proc/self/mounts")?,
        );
        Ok(Self { folders: own.into_iter().map(|folder| folder.join(name)).collect() })
    }

    pub(super) fn are_v1(&self) -> bool {
        self.folders.iter().any(|folder| folder.with_file_name("memory.limit_in_bytes").exists())
    }

    pub(super) fn create(&self) -> Result<()> {
        for folder in &self.folders {
            fs::create_dir(folder).map_err(|error| {
                Error::Setup(format!("cannot make the cgroup {}: {error}", folder.display()))
            })?;
            // No process can join a cpuset that has no processors or memory.
            for file in ["cpuset.cpus", "cpuset.mems"].map(Path::new) {
                if folder.join(file).exists() {
                    fs::write(folder.join(file), fs::read(folder.with_file_name(file))?)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the cgroup `path` beneath these, or these if it is empty, the cores ahead of its siblings.
    pub(super) fn favour(&self, path: &str) -> Result<()> {
        for folder in self.folders.iter().filter(|it| it.join("cpu.shares").exists()) {
            fs::create_dir_all(folder.join(path))?;
            fs::write(folder.join(path).join("cpu.shares"), FAVOURED_SHARES.to_string())?;
        }
        Ok(())
    }

    /// The arguments with which `sh` runs the command that follows them in these cgroups.
    pub(super) fn join(&self) -> impl Iterator<Item = PathBuf> {
        let script = ["-c", JOIN, "sh"].map(PathBuf::from);
        script.into_iter().chain(self.folders.iter().cloned()).chain(["--".into()])
    }
}

/// The folders of a process's cgroups, from its files `cgroup` and `mounts`.
fn folders_of(memberships: &str, mounts: &str) -> Vec<PathBuf> {
    let mount_point = |controller: &str| {
        mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, point, "cgroup2", ..] if controller.is_empty() => Some(point),
            [_, point, "cgroup", options, ..] if options.split(',').any(|it| it == controller) => {
                Some(point)
            }
            _ => None,
        })
    };
    let folder = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(":/")?;
        Some(Path::new(mount_point(controllers.split(',').next()?)?).join(path))
    };
    memberships.lines().filter_map(folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mounted_hierarchy_has_a_folder() {
        let memberships = "4:name=systemd:/a\n3:cpu,cpuacct:/b:c\n2:cpuset:/\n1:rdma:/\n0::/d\n";
        let mounts = "tmpfs /c tmpfs rw 0 0\n\
                      cgroup /c/cpuset cgroup rw,cpuset 0 0\n\
                      cgroup /c/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n\
                      cgroup /c/systemd cgroup rw,xattr,name=systemd 0 0\n\
                      cgroup2 /c/unified cgroup2 rw 0 0\n";
        assert_eq!(
            folders_of(memberships, mounts),
            ["/c/systemd/a", "/c/cpu,cpuacct/b:c", "/c/cpuset", "/c/unified/d"].map(PathBuf::from)
        );
    }
}
