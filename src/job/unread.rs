//! Errors in outputs of any type, which coscope has to drop because their caller has gone.

use std::any::type_name;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use super::ErrorValue;

/// Whether `T` is a `Result`, and `output` an `Err`. It is known at compile time for any other `T`.
///
/// Neither a type's name nor a discriminant's hash is promised to stay as it is, so a test pins both.
#[inline(always)]
pub(crate) fn is_err<T>(output: &T) -> bool {
    let name = type_name::<T>();
    name.starts_with("core::result::Result<")
        // It reports itself.
        && !name.ends_with("coscope::job::failure::Undelivered>")
        && variant(output) == variant(&Err::<(), ()>(()))
}

#[inline(always)]
fn variant<T>(value: &T) -> u64 {
    struct Sum(u64);

    impl Hasher for Sum {
        #[inline(always)]
        fn write(&mut self, bytes: &[u8]) {
            self.0 += bytes.iter().copied().map(u64::from).sum::<u64>();
        }

        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut sum = Sum(0);
    discriminant(value).hash(&mut sum);
    sum.finish()
}

/// All that can be said of the error in an output of an unknown type: that type's name.
struct Unread(&'static str);

impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nobody was left to receive the `Err` of its `{}`", self.0)
    }
}

/// What stands for `output` in a report, if it [`is_err`].
#[inline]
pub(crate) fn unread_error<T>(output: &T) -> Option<Box<dyn ErrorValue>> {
    is_err(output).then(|| Box::new(Unread(type_name::<T>())) as _)
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use std::convert::Infallible;

    use super::is_err;

    #[test]
    fn only_an_err_is_one_whatever_its_layout() {
        assert!(is_err(&Err::<u8, _>("text")) && !is_err(&Ok::<_, &str>(1)));
        assert!(is_err(&Err::<(), _>(Box::new(1))) && !is_err(&Ok::<_, Box<u8>>(())));
        assert!(is_err(&Err::<Infallible, _>(())) && !is_err(&Ok::<_, Infallible>(())));
        assert!(!is_err(&Some(Err::<(), ()>(()))) && !is_err(&&Err::<(), ()>(())) && !is_err(&1));
    }

    #[test]
    fn a_failure_that_reports_itself_is_known_by_its_name() {
        let name = std::any::type_name::<Result<(), crate::job::Undelivered>>();
        assert!(name.ends_with("coscope::job::failure::Undelivered>"));
    }
}
