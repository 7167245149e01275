//! The whole server in virtual time, over pipes in memory.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coscope::test::current_time;
use coscope::{FailureHandler, delay, join};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, duplex};

use crate::server::Server;

struct Client(BufReader<DuplexStream>);

impl Client {
    fn of(server: &Server) -> Self {
        let (ours, theirs) = duplex(256);
        server.serve("client".into(), theirs);
        Self(BufReader::new(ours))
    }

    async fn send(&mut self, request: &str) {
        self.0.write_all(format!("{request}\r\n").as_bytes()).await.unwrap();
    }

    /// The next line, and when it came.
    async fn hear(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        format!("{}@{}", line.trim_end(), current_time().as_millis())
    }

    async fn ask(&mut self, request: &str) -> String {
        self.send(request).await;
        self.hear().await
    }
}

type Log = Arc<Mutex<Vec<String>>>;

/// Also gives its journal, and its failures.
fn start() -> (Server, Log, Log) {
    let (journal, failures) = (Log::default(), Log::default());
    let (entries, reports) = (journal.clone(), failures.clone());
    let handler =
        FailureHandler::new(move |failure| reports.lock().unwrap().push(failure.to_string()));
    let server = Server::start(move |entry| entries.lock().unwrap().push(entry.into()), handler);
    (server, journal, failures)
}

#[coscope::test]
async fn a_watcher_hears_of_a_write_and_of_its_expiry() {
    let (server, ..) = start();
    let (mut watcher, mut writer) = (Client::of(&server), Client::of(&server));
    watcher.send("WATCH").await;
    assert_eq!(writer.ask("set milk fresh 100").await, "OK@10");
    assert_eq!(writer.ask("GET milk").await, "fresh@10");
    assert_eq!(
        [watcher.hear().await, watcher.hear().await],
        ["milk is fresh@10", "milk expired@150"]
    );
    assert_eq!(watcher.ask("GET milk").await, "NONE@150");
}

#[coscope::test]
async fn a_crash_costs_one_request_and_the_fourth_in_a_minute_ends_the_journal() {
    let (server, journal, failures) = start();
    let mut client = Client::of(&server);
    assert_eq!(client.ask("CRASH").await, "ERROR the journal crashed@10");
    assert_eq!(client.ask("SET tea green").await, "OK@40");
    assert_eq!(*journal.lock().unwrap(), ["SET tea green"]);

    for _ in 0..3 {
        assert!(client.ask("CRASH").await.starts_with("ERROR the journal crashed"));
    }
    assert!(client.ask("SET tea black").await.starts_with("ERROR the journal has given up"));
    assert!(client.ask("GET tea").await.starts_with("green"));
    assert_eq!(failures.lock().unwrap().len(), 4);
}

#[coscope::test]
async fn a_client_gets_a_burst_and_then_ten_requests_a_second() {
    let (server, ..) = start();
    let (mut greedy, mut other) = (Client::of(&server), Client::of(&server));
    for at in [0, 0, 0, 0, 0, 100, 200] {
        assert_eq!(greedy.ask("GET tea").await, format!("NONE@{at}"));
    }
    assert!(other.ask("BREW tea").await.ends_with("with its arguments@200"));
}

#[coscope::test]
async fn stopping_finishes_the_write_under_way_and_says_goodbye() {
    let (server, journal, _) = start();
    let (mut watcher, mut writer) = (Client::of(&server), Client::of(&server));
    watcher.send("WATCH").await;
    let stop = async { (delay(Duration::from_millis(5)).await, server.stop().await).1 };
    let (stopped, reply, goodbye) = join((stop, writer.ask("SET tea green"), watcher.hear())).await;
    assert!(stopped.is_ok());
    assert_eq!([reply, writer.hear().await, goodbye], ["OK@10", "BYE@10", "BYE@5"]);
    assert_eq!(*journal.lock().unwrap(), ["SET tea green"]);
}

#[coscope::test]
async fn stopping_names_a_client_that_does_not_read() {
    let (server, ..) = start();
    let (mut deaf, mut writer) = (Client::of(&server), Client::of(&server));
    deaf.send("WATCH").await;
    writer.ask(&format!("SET essay {}", "a".repeat(1000))).await;
    assert_eq!(server.stop().await.unwrap_err().jobs().len(), 1);
    assert_eq!(current_time(), Duration::from_millis(5010));
}
