//! A sqlx transaction under `using`, cut short at each of its suspensions in turn.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use coscope::{Job, scope, using, yield_now};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Executor, PgPool, query_scalar};

use crate::everywhere;
use crate::support::Log;

#[derive(Clone, Copy)]
enum Cut {
    Cancel,
    ForeignDrop,
}

/// Gives every step at least one suspension, even if the server answers at once.
async fn step(log: &Log, name: &str) {
    log.push(name);
    yield_now().await;
}

async fn transfer(pool: PgPool, table: &str, log: Log) -> sqlx::Result<()> {
    let (acquiring, releasing) = (log.clone(), log.clone());
    using(
        async move {
            step(&acquiring, "begin").await;
            pool.begin().await
        },
        async |mut transaction| {
            for (name, id, amount) in [("debit", 1, -10), ("credit", 2, 10)] {
                step(&log, name).await;
                let update = format!("UPDATE {table} SET balance = balance + $1 WHERE id = $2");
                sqlx::query(&update).bind(amount).bind(id).execute(&mut **transaction).await?;
            }
            Ok(())
        },
        async move |transaction, outcome| {
            if outcome.is_completed() {
                step(&releasing, "commit").await;
                transaction.commit().await?;
            } else {
                step(&releasing, "rollback").await;
                transaction.rollback().await?;
            }
            releasing.push("released");
            Ok(())
        },
    )
    .await
}

/// Polls `work`, and cuts it at the first suspension for which `is_due`.
async fn cut_short(
    work: impl Future<Output = sqlx::Result<()>>,
    cut: Cut,
    mut is_due: impl FnMut() -> bool,
) {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let poll = work.as_mut().poll(cx).map(Result::unwrap);
        if poll.is_pending() && is_due() {
            match cut {
                Cut::Cancel => Job::current().unwrap().cancel(),
                Cut::ForeignDrop => return Poll::Ready(()),
            }
        }
        poll
    })
    .await;
}

async fn pool_of_one() -> PgPool {
    let url = std::env::var("COSCOPE_TEST_POSTGRES_URL")
        .expect("COSCOPE_TEST_POSTGRES_URL should name a scratch database; `.ci/postgres` sets it");
    PgPoolOptions::new().max_connections(1).connect(&url).await.unwrap()
}

async fn backend(pool: &PgPool) -> i32 {
    query_scalar("SELECT pg_backend_pid()").fetch_one(pool).await.unwrap()
}

async fn is_in_transaction(observer: &PgPool, backend: i32) -> bool {
    let query = "SELECT xact_start IS NOT NULL OR state LIKE 'idle in transaction%'
                 FROM pg_stat_activity WHERE pid = $1";
    query_scalar(query).bind(backend).fetch_one(observer).await.unwrap()
}

async fn every_cut_leaves_the_database_consistent(cut: Cut) {
    let (pool, observer) = (pool_of_one().await, pool_of_one().await);
    let pid = backend(&pool).await;
    let table = &format!("accounts_{pid}");
    let create = format!("CREATE TABLE {table} AS SELECT generate_series(1, 2) id, 0 balance");
    observer.execute(&*create).await.unwrap();
    let select = format!("SELECT balance FROM {table} ORDER BY id");

    let open = pool.begin().await.unwrap();
    assert!(is_in_transaction(&observer, pid).await, "the observer cannot see a transaction");
    open.rollback().await.unwrap();

    const COMMITTED: &[&str] = &["begin", "debit", "credit", "commit", "released"];
    let mut moved = 0;
    for (index, &name) in COMMITTED[..4].iter().enumerate() {
        // A quick reply saves a suspension, so one run without an `nth` does not show there is none.
        let (mut nth, mut misses) = (1, 0);
        while misses < 25 {
            let (log, mut seen) = (Log::new(), 0);
            let is_due = || {
                let in_step = log.texts().last().is_some_and(|last| last == name);
                seen += usize::from(in_step);
                in_step && seen == nth
            };
            let work = cut_short(transfer(pool.clone(), table, log.clone()), cut, is_due);
            scope(async |s| drop(s.launch_borrowed(work))).await;

            let (was_cut, case) = (seen >= nth, format!("suspension {nth} of {name}"));
            let expected = if was_cut && name != "commit" {
                // A cancelled caller runs on from `begin` to its next suspension.
                let reached = if matches!(cut, Cut::Cancel) { index.max(1) } else { index };
                [&COMMITTED[..=reached], &["rollback", "released"]].concat()
            } else {
                moved += 10;
                COMMITTED.to_vec()
            };
            assert_eq!(log.texts(), expected, "{case}");
            assert!(!is_in_transaction(&observer, pid).await, "{case} left a transaction open");
            let balances: Vec<i32> = query_scalar(&select).fetch_all(&observer).await.unwrap();
            assert_eq!(balances, [-moved, moved], "{case}");
            assert_eq!(backend(&pool).await, pid, "{case} cost the pool its connection");
            (nth, misses) = if was_cut { (nth + 1, 0) } else { (nth, misses + 1) };
        }
        assert_ne!(nth, 1, "{name} was never cut");
        println!("{name}: cut at {} suspensions", nth - 1);
    }
    observer.execute(&*format!("DROP TABLE {table}")).await.unwrap();
    pool.close().await;
    observer.close().await;
}

#[test]
#[ignore = "needs the server that `.ci/postgres` starts"]
fn a_transaction_cancelled_at_any_suspension_ends_whole() {
    everywhere(|| every_cut_leaves_the_database_consistent(Cut::Cancel));
}

#[test]
#[ignore = "needs the server that `.ci/postgres` starts"]
fn a_transaction_dropped_at_any_suspension_ends_whole() {
    everywhere(|| every_cut_leaves_the_database_consistent(Cut::ForeignDrop));
}
