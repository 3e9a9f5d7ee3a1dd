#![doc = include_str!("../README.md")]

mod data;
#[cfg(test)]
mod faults;
mod groups;
mod interpreter;
mod report;
mod skip;
mod trial;

pub use groups::Group;
pub use interpreter::Interpreter;
pub use neap_ir::Backend;
pub use report::{Failure, Report};
pub use skip::or_skip;

/// What a backend's dense quantised products multiply in fast precision. It sets their bound.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    /// The stored weights and the 8-bit activations, as they are.
    Integers,
    /// Both rounded again to f16, as a GPU's matrix units need. Routed experts may not do this.
    Halves,
}

/// A backend under test. One that comes without its [`Operands`] has integers.
pub trait Subject {
    /// The backend and its operands.
    fn parts(&self) -> (&dyn Backend, Operands);

    /// Whether exact cases are left out, because another subject runs the same kernels for them.
    fn skips_exact(&self) -> bool {
        false
    }
}

impl Subject for Box<dyn Backend> {
    fn parts(&self) -> (&dyn Backend, Operands) {
        (self.as_ref(), Operands::Integers)
    }
}

impl<B: Backend> Subject for (B, Operands) {
    fn parts(&self) -> (&dyn Backend, Operands) {
        (&self.0, self.1)
    }
}

/// Runs one group of cases on a backend whose operands are integers.
pub fn run(backend: &dyn Backend, group: Group) -> Report {
    run_with(backend, Operands::Integers, group)
}

/// Runs one group of cases on `backend`.
pub fn run_with(backend: &dyn Backend, operands: Operands, group: Group) -> Report {
    report::Suite::new(backend, operands, group).run()
}

/// Runs `group` on each backend.
///
/// # Panics
/// With the reports of those that fail.
pub fn assert_conforms(backends: &[impl Subject], group: Group) {
    let mut reports = Vec::new();
    for subject in backends {
        let (backend, operands) = subject.parts();
        let mut suite = report::Suite::new(backend, operands, group);
        suite.skips_exact = subject.skips_exact();
        reports.push(suite.run());
    }
    reports.iter().filter(|report| report.passed()).for_each(|report| println!("{report}"));
    let failed: Vec<String> = reports.iter().filter(|report| !report.passed()).map(Report::to_string).collect();
    assert!(failed.is_empty(), "{}", failed.join("\n"));
}

/// Declares one `#[test]` for each [`Group`], given a function that returns a `Vec` of [`Subject`]s.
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
