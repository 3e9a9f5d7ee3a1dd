use std::fmt::Display;
use std::io::Write;

/// What a test needs, such as a GPU. Without it, this says that the test was skipped and gives `None`.
///
/// # Panics
/// In place of skipping, if the environment has `CI=true`.
pub fn or_skip<T>(needed: Result<T, impl Display>) -> Option<T> {
    let skip = |reason: &_| {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "a test may not be skipped in CI: {reason}");
        let test = std::thread::current();
        // The harness would swallow `eprintln!` when the test passes.
        let _ = writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap_or("a test"));
    };
    needed.inspect_err(skip).ok()
}
