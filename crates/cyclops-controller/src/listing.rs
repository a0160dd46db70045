//! A list that is read one object at a time, as JSON.
//!
//! kube holds a page whole, three times over, and decodes it as a whole. A page may take over
//! a GiB, and one object that does not decode would fail it.

use std::{io, pin::Pin};

use futures::{AsyncBufRead, AsyncBufReadExt};
use kube::{
    Client,
    api::{ListMeta, ListParams, ObjectList},
    core::Request,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;

use crate::client::in_time;

/// The API server's work for a page grows with the whole kind, so smaller pages cost it more.
const PAGE_SIZE: u32 = 1000;

pub(crate) struct Listing {
    client: Client,
    request: Request,
    params: ListParams,
    page: Option<Page>,
    /// The list metadata of the last page that has ended.
    meta: Option<ListMeta>,
}

impl Listing {
    pub(crate) fn paged(client: &Client, url: &str, params: ListParams) -> Self {
        Self::new(client, url, params.limit(PAGE_SIZE))
    }

    /// With no limit in `params`, the listing is one call.
    pub(crate) fn new(client: &Client, url: &str, params: ListParams) -> Self {
        Self { client: client.clone(), request: Request::new(url), params, page: None, meta: None }
    }

    /// The next object. `None` only once the whole list has arrived.
    pub(crate) async fn next(&mut self) -> kube::Result<Option<Box<RawValue>>> {
        loop {
            if let Some(page) = &mut self.page {
                if let Some(object) = in_time(page.next()).await? {
                    return Ok(Some(object));
                }
                self.meta = self.page.take().map(|page| page.meta);
            }
            if let Some(meta) = &self.meta {
                self.params.continue_token = meta.continue_.clone().filter(|it| !it.is_empty());
                if self.params.continue_token.is_none() {
                    return Ok(None);
                }
            }
            let request = self.request.list(&self.params).map_err(kube::Error::BuildRequest)?;
            self.page = Some(Page::new(in_time(self.client.request_stream(request)).await?));
        }
    }

    /// The resource version of a list that has ended.
    pub(crate) fn version(self) -> Option<String> {
        self.meta?.resource_version.filter(|version| !version.is_empty())
    }
}

/// The version at which etcd stands now, for the kind at this URL.
pub(crate) async fn current_version(client: &Client, url: &str) -> kube::Result<Option<String>> {
    let request = Request::new(url).list_metadata(&ListParams::default().limit(1));
    let request = request.map_err(kube::Error::BuildRequest)?;
    Ok(client.request::<ObjectList<IgnoredAny>>(request).await?.metadata.resource_version)
}

/// The body of one reply: an object with `items` and `metadata` among its fields, in any order.
struct Page {
    body: Pin<Box<dyn AsyncBufRead + Send>>,
    buffer: Vec<u8>,
    /// How much of the buffer has been taken.
    taken: usize,
    is_in_items: bool,
    meta: ListMeta,
}

impl Page {
    fn new(body: impl AsyncBufRead + Send + 'static) -> Self {
        let (buffer, meta) = (Vec::new(), ListMeta::default());
        Self { body: Box::pin(body), buffer, taken: 0, is_in_items: false, meta }
    }

    async fn next(&mut self) -> kube::Result<Option<Box<RawValue>>> {
        loop {
            match (self.peek().await?, self.is_in_items) {
                (b'{', true) => return self.value().await.map(Some),
                (b'}', false) => return Ok(None),
                (b'"', false) => {
                    let field: String = self.value().await?;
                    self.peek().await?;
                    self.taken += 1;
                    match (field.as_str(), self.peek().await?) {
                        ("items", b'[') => (self.is_in_items, self.taken) = (true, self.taken + 1),
                        ("metadata", _) => self.meta = self.value().await?,
                        _ => drop(self.value::<Box<RawValue>>().await?),
                    }
                }
                (b']', true) => (self.is_in_items, self.taken) = (false, self.taken + 1),
                (b',', _) | (b'{', false) => self.taken += 1,
                _ => return Err(broken("the reply is not a list")),
            }
        }
    }

    fn rest(&self) -> &[u8] {
        self.buffer.get(self.taken..).unwrap_or_default()
    }

    /// The next byte that is not white space.
    async fn peek(&mut self) -> kube::Result<u8> {
        loop {
            self.taken += self.rest().len() - self.rest().trim_ascii_start().len();
            match self.rest().first() {
                Some(byte) => return Ok(*byte),
                None => self.read_more().await?,
            }
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> kube::Result<T> {
        loop {
            // The decoder takes a number that breaks off for a wrong one.
            let may_end_in_number = self.rest().last().is_some_and(|last| b"-+.eE".contains(last));
            let mut values = serde_json::Deserializer::from_slice(self.rest()).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.taken += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() && !may_end_in_number => {
                    return Err(kube::Error::SerdeError(error));
                }
                _ => self.read_more().await?,
            }
        }
    }

    /// Doubles the unparsed buffer, so that a large object is not scanned again for each chunk.
    async fn read_more(&mut self) -> kube::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let had = self.buffer.len();
        while self.buffer.len() <= had * 2 {
            let chunk = self.body.fill_buf().await.map_err(kube::Error::ReadEvents)?;
            let length = chunk.len();
            if length == 0 {
                break;
            }
            self.buffer.extend_from_slice(chunk);
            self.body.consume_unpin(length);
        }
        if self.buffer.len() == had { Err(broken("the list breaks off")) } else { Ok(()) }
    }
}

fn broken(cause: &str) -> kube::Error {
    kube::Error::Service(io::Error::other(cause).into())
}

#[cfg(test)]
mod tests {
    use futures::{TryStreamExt, stream};

    use super::*;

    async fn read(reply: &str, chunk: usize) -> kube::Result<(Vec<String>, ListMeta)> {
        let chunks: Vec<_> = reply.as_bytes().chunks(chunk).map(|it| Ok(it.to_vec())).collect();
        let (mut page, mut items) = (Page::new(stream::iter(chunks).into_async_read()), Vec::new());
        while let Some(item) = page.next().await? {
            items.push(item.get().to_owned());
        }
        Ok((items, page.meta))
    }

    const ITEMS: [&str; 2] = [r#"{"a":"]},\"é","n":-1.5e3,"items":[{}]}"#, "{}"];

    #[tokio::test]
    async fn a_page_is_read_whatever_its_order_and_its_chunks() {
        let (items, meta) = (ITEMS.join(" ,\n"), r#""metadata": {"resourceVersion":"7"}"#);
        for (reply, expected) in [
            (format!(r#"{{"kind":"PodList",{meta},"items":[{items}]}}"#), &ITEMS[..]),
            (format!(" {{ \"items\" : [ {items} ], \"kind\": \"List\", {meta} }}\n"), &ITEMS),
            (format!(r#"{{{meta},"items":null}}"#), &[]),
        ] {
            for chunk in 1..=reply.len() {
                let (items, meta) = read(&reply, chunk).await.unwrap();
                assert_eq!(items, expected, "{reply} by {chunk}");
                assert_eq!(meta.resource_version.as_deref(), Some("7"));
            }
        }
    }

    #[tokio::test]
    async fn a_page_that_breaks_off_is_never_taken_for_a_whole_one() {
        let reply = format!(r#"{{"items":[{}],"metadata":{{"continue":"x"}}}}"#, ITEMS.join(","));
        for (end, _) in reply.char_indices() {
            assert!(read(reply.split_at(end).0, 5).await.is_err(), "{end}");
        }
    }
}
