//! An ordinary reqwest client, which knows nothing of coscope.

use std::net::SocketAddr;

use anyhow::Result;
use reqwest::Client;

/// Its futures borrow nothing, so they can become parallel children or cleanup. Each sends its
/// request only when it is awaited.
#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    server: SocketAddr,
}

impl Api {
    pub(crate) fn new(server: SocketAddr) -> Result<Self> {
        Ok(Self { client: Client::builder().no_proxy().build()?, server })
    }

    pub(crate) fn get(&self, path: &str) -> impl Future<Output = Result<String>> + use<> {
        let request = self.client.get(self.url(path));
        async { Ok(request.send().await?.error_for_status()?.text().await?) }
    }

    pub(crate) fn post(&self, path: &str) -> impl Future<Output = Result<()>> + use<> {
        let request = self.client.post(self.url(path));
        async {
            request.send().await?.error_for_status()?;
            Ok(())
        }
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.server)
    }
}
