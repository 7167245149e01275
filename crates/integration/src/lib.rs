//! The tests in `tests/` run coscope with axum, reqwest, rusqlite and sqlx.
