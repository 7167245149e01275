//! actix-web, each of whose workers is a thread with a `LocalSet` on a runtime of its own.

use std::future::pending;
use std::net::TcpListener;
use std::rc::Rc;

use actix_web::rt::System;
use actix_web::{App, HttpServer, web};
use coscope::{scope, yield_now};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Sessions, exits_cleanly};

const REQUESTS: usize = 6;

async fn handler(sessions: web::Data<Sessions>, path: web::Path<String>) -> String {
    let path = Rc::new(path.into_inner());
    let child = sessions.around(async move {
        match path.as_str() {
            "endless" => pending().await,
            _ => yield_now().await,
        }
        format!("answered {path}")
    });
    scope(|s| s.spawn_local(child)).await
}

#[test]
fn the_server_stops_with_local_children_that_are_running_or_abandoned() {
    exits_cleanly(REQUESTS, |sessions, run| {
        System::new().block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let (address, data) =
                (listener.local_addr().unwrap(), web::Data::new(sessions.clone()));
            let app =
                move || App::new().app_data(data.clone()).route("/{path}", web::get().to(handler));
            let server = HttpServer::new(app)
                .workers(1 + run % 2)
                .disable_signals()
                .h1_allow_half_closed(false);
            let server = server.listen(listener).unwrap().run();
            let (handle, server) = (server.handle(), tokio::spawn(server));

            let mut open = Vec::new();
            for request in 0..REQUESTS {
                let mut socket = TcpStream::connect(address).await.unwrap();
                let path = if request % 3 == 0 { "quick" } else { "endless" };
                let head =
                    format!("GET /{path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n");
                socket.write_all(head.as_bytes()).await.unwrap();
                sessions.wait_for(request + 1).await;
                match request % 3 {
                    0 => {
                        let mut reply = String::new();
                        socket.read_to_string(&mut reply).await.unwrap();
                        assert!(reply.ends_with("answered quick"), "{reply}");
                    }
                    1 => open.push(socket),
                    _ => drop(socket),
                }
            }
            handle.stop(false).await;
            server.await.unwrap().unwrap();
        });
    });
}
