//! tokio-tungstenite, whose reader and writer are children that share one socket behind a lock.

use coscope::{OwnedScope, channel, try_scope};
use futures_util::{SinkExt, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{accept_async, client_async};

use super::{Sessions, exits_cleanly, tokio_main};

const CONNECTIONS: usize = 6;

async fn echo(socket: TcpStream, sessions: Sessions) {
    let (mut writer, mut reader) = accept_async(socket).await.unwrap().split();
    let (sender, receiver) = channel::bounded(1);
    let read = async move {
        while let Some(message) = reader.next().await {
            let _ = sender.send(message.map_err(drop)?).await;
        }
        Ok(())
    };
    let write = async move {
        while let Ok(message) = receiver.recv().await {
            // The reader sees the same error.
            let _ = writer.send(message).await;
        }
        Ok(())
    };
    let both = try_scope(async |s| -> Result<(), ()> {
        s.launch(write);
        s.launch_borrowed(sessions.around(read));
        Ok(())
    });
    // A client that vanishes is an error here.
    let _ = both.await;
}

#[test]
fn main_returns_with_connections_that_are_open_closed_and_broken() {
    exits_cleanly(CONNECTIONS, |sessions, run| {
        let mut open = Vec::new();
        tokio_main(run, async {
            let (server, listener) =
                (OwnedScope::new(), TcpListener::bind("127.0.0.1:0").await.unwrap());
            for connection in 0..CONNECTIONS {
                let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
                server.launch(echo(listener.accept().await.unwrap().0, sessions.clone()));
                let (mut client, _) = client_async("ws://localhost/", socket).await.unwrap();
                client.send(Message::text("hello")).await.unwrap();
                assert_eq!(client.next().await.unwrap().unwrap(), Message::text("hello"));
                match connection % 3 {
                    0 => open.push(client),
                    1 => client.close(None).await.unwrap(),
                    _ => drop(client),
                }
            }
        });
    });
}
