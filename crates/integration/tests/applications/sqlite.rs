//! One rusqlite connection on a view of `io`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use coscope::{Dispatcher, Interrupt, await_all, interruptible, scope, with_timeout};
use rusqlite::{Connection, Result};

use crate::everywhere;
use crate::support::{Log, ms};

struct Database {
    connection: Arc<Mutex<Connection>>,
    view: Dispatcher,
}

impl Database {
    fn open() -> Self {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute_batch("CREATE TABLE items (id INTEGER PRIMARY KEY)").unwrap();
        let view = Dispatcher::io().limited_parallelism(1);
        Self { connection: Arc::new(Mutex::new(connection)), view }
    }

    fn call<T: Send + 'static, F>(&self, call: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        F: FnOnce(&Connection, &Interrupt) -> T + Send + 'static,
    {
        let connection = self.connection.clone();
        interruptible(self.view.clone(), move |interrupt| {
            let connection = connection.try_lock().expect("the view runs one call at a time");
            // SQLite forgets an interrupt that comes before the statement starts. A flag lasts.
            let cancelled = Arc::new(AtomicBool::new(false));
            let flag = cancelled.clone();
            connection.progress_handler(1000, Some(move || cancelled.load(Ordering::Relaxed)));
            let _hook = interrupt.on_cancel(move || flag.store(true, Ordering::Relaxed));
            call(&connection, interrupt)
        })
    }
}

fn insert(connection: &Connection, _: &Interrupt) -> Result<u32> {
    connection.query_row("INSERT INTO items DEFAULT VALUES RETURNING id", [], |row| row.get(0))
}

#[test]
fn calls_on_a_view_of_one_take_turns() {
    everywhere(|| async {
        let database = Database::open();
        let inserts = scope(async |s| {
            let inserts: Vec<_> = (0..200).map(|_| s.spawn(database.call(insert))).collect();
            await_all(inserts).await
        });
        let mut ids: Vec<_> = inserts.await.into_iter().map(Result::unwrap).collect();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(1..=200));
    });
}

async fn an_endless_insert_is_interrupted_and_undone(before_statement: fn(&Interrupt)) {
    const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)
                           INSERT INTO items SELECT i FROM n WHERE i < 10";
    let (database, log) = (Database::open(), Log::new());
    // On a busy machine the limit can pass before the call begins.
    while log.texts().is_empty() {
        let log = log.clone();
        let query = database.call(move |connection, interrupt| {
            before_statement(interrupt);
            let error = connection.execute(ENDLESS, []).unwrap_err();
            log.push(error.to_string());
        });
        assert_eq!(with_timeout(ms(50), query).await.unwrap_err().limit(), ms(50));
    }
    assert_eq!(log.texts(), ["interrupted"]);
    assert_eq!(database.call(insert).await, Ok(1));
}

#[test]
fn a_timeout_interrupts_a_running_statement_and_the_connection_still_works() {
    everywhere(|| an_endless_insert_is_interrupted_and_undone(|_| {}));
}

#[test]
fn a_timeout_just_before_the_statement_starts_still_interrupts_it() {
    everywhere(|| {
        an_endless_insert_is_interrupted_and_undone(|interrupt| while interrupt.park().is_ok() {})
    });
}
