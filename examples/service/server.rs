//! Who owns what: one scope has the connections, and the two tasks that serve them in the background.

use std::sync::Arc;
use std::time::Duration;

use coscope::{FailureHandler, Name, OwnedScope, Stragglers};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connection::Connection;
use crate::journal::Journal;
use crate::store::Store;

const DRAIN: Duration = Duration::from_secs(5);
const CLEANUP: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    scope: OwnedScope,
    store: Arc<Store>,
    journal: Journal,
}

impl Server {
    /// `record` is given each entry of the journal, and `report` each crash and broken connection.
    pub(crate) fn start(
        record: impl Fn(&str) + Send + Sync + 'static,
        report: FailureHandler,
    ) -> Self {
        let (scope, store) = (OwnedScope::with_context(report), Arc::new(Store::new()));
        let (journal, writer) = Journal::new(record);
        scope.with(Name::new("journal")).launch_background(writer);
        scope.with(Name::new("expiry")).launch_background(store.clone().expire_keys());
        Self { scope, store, journal }
    }

    /// A connection that fails is reported, and the others go on.
    pub(crate) fn serve(
        &self,
        peer: String,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        let connection = Connection::new(socket, self.store.clone(), self.journal.clone());
        self.scope.with(Name::new(peer)).launch(connection.run());
    }

    /// Lets each connection finish its request and say goodbye. The error names those that took too long.
    pub(crate) async fn stop(&self) -> Result<(), Stragglers> {
        self.scope.shutdown(DRAIN, CLEANUP).await
    }
}
