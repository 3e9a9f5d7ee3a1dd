//! A plain f64 [`Interpreter`] of the IR, and the one op suite that every backend and instruction set must pass.
//!
//! The suite taps every value of a graph, and checks each op on the inputs that the backend itself computed. Errors
//! therefore don't pile up, and each op is held to a bound that follows from its number format alone.
//!
//! A backend's tests call [`conformance_tests!`]. A tool calls [`run`]:
//!
//! ```
//! use neap_conformance::{Group, Interpreter, run};
//!
//! let report = run(&Interpreter::default(), Group::Rows);
//! assert!(report.passed(), "{report}");
//! ```

mod data;
#[cfg(test)]
mod faults;
mod groups;
mod interpreter;
mod report;
mod trial;

pub use groups::Group;
pub use interpreter::Interpreter;
pub use neap_ir::Backend;
pub use report::{Failure, Report};

/// Runs one group of cases on `backend`.
pub fn run(backend: &dyn Backend, group: Group) -> Report {
    let mut suite = report::Suite::new(backend, group);
    group.run(&mut suite);
    suite.finish()
}

/// Runs `group` on each backend.
///
/// # Panics
/// With the reports of those that fail.
pub fn assert_conforms(backends: &[Box<dyn Backend>], group: Group) {
    let reports: Vec<Report> = backends.iter().map(|backend| run(backend.as_ref(), group)).collect();
    reports.iter().filter(|report| report.passed()).for_each(|report| println!("{report}"));
    let failed: Vec<String> = reports.iter().filter(|report| !report.passed()).map(Report::to_string).collect();
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

/// Declares one `#[test]` for each [`Group`], given a function that returns a `Vec<Box<dyn Backend>>`.
///
/// Add `independent_rows` for a backend that also promises [`Group::IndependentRows`].
///
/// ```
/// use neap_conformance::{Backend, Interpreter, conformance_tests};
///
/// fn backends() -> Vec<Box<dyn Backend>> {
///     vec![Box::new(Interpreter::default())]
/// }
///
/// conformance_tests!(backends, independent_rows);
/// ```
#[macro_export]
macro_rules! conformance_tests {
    ($backends:expr) => {
        $crate::conformance_tests!(@each $backends, rows Rows, linear Linear, extremes Extremes, mlp Mlp,
            routing Routing, experts Experts, attention Attention, head Head, picks Picks, network Network,
            batches Batches);
    };
    ($backends:expr, independent_rows) => {
        $crate::conformance_tests!($backends);
        $crate::conformance_tests!(@each $backends, independent_rows IndependentRows);
    };
    (@each $backends:expr, $($name:ident $group:ident),+) => {
        $(#[test]
        fn $name() {
            $crate::assert_conforms(&$backends(), $crate::Group::$group);
        })+
    };
}
