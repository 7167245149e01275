//! Trying again after a failure.
