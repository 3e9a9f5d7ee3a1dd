//! Running cases and collecting what fails.

use std::fmt;

use neap_ir::{Backend, Precision};

use crate::data::Data;
use crate::trial::Setup;
use crate::{Group, Operands};

/// Why a case failed.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    /// The backend refused valid work.
    #[error(transparent)]
    Refused(#[from] neap_ir::Error),
    /// It gave a wrong result.
    #[error("{0}")]
    Wrong(String),
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Fails the case unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($reason:tt)+) => {
        match $holds {
            true => {}
            false => return Err($crate::Failure::Wrong(format!($($reason)+))),
        }
    };
}
pub(crate) use ensure;

/// How one backend did on one group.
#[derive(Debug, Clone)]
pub struct Report {
    /// The backend's description.
    pub backend: String,
    /// The group.
    pub group: Group,
    /// How many cases ran.
    pub cases: usize,
    /// The largest error, as a share of its bound.
    pub worst: f64,
    /// The name of each case that failed, and why.
    pub failures: Vec<(String, Failure)>,
}

impl Report {
    /// Whether every case passed.
    pub fn passed(&self) -> bool {
        self.failures.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { backend, group, cases, worst, failures } = self;
        let passed = cases - failures.len();
        write!(f, "{group:?} on {backend}: {passed} of {cases} cases pass, worst error {worst:.2} of its bound")?;
        failures.iter().try_for_each(|(case, failure)| write!(f, "\n  {case}: {failure}"))
    }
}

pub(crate) struct Suite<'a> {
    backend: &'a dyn Backend,
    operands: Operands,
    report: Report,
    pub skips_exact: bool,
}

impl<'a> Suite<'a> {
    pub fn new(backend: &'a dyn Backend, operands: Operands, group: Group) -> Self {
        Self {
            backend,
            operands,
            report: Report { backend: backend.description(), group, cases: 0, worst: 0.0, failures: vec![] },
            skips_exact: false,
        }
    }

    /// Runs a case in both precisions.
    pub fn case(&mut self, name: impl fmt::Display, body: impl Fn(&Setup, &mut Data) -> Outcome) {
        for precision in [Precision::Exact, Precision::Fast] {
            self.case_in(precision, &name, &body);
        }
    }

    /// The case's name seeds its data, so adding a case changes no other.
    pub fn case_in(
        &mut self,
        precision: Precision,
        name: impl fmt::Display,
        body: impl Fn(&Setup, &mut Data) -> Outcome,
    ) {
        if self.skips_exact && precision == Precision::Exact {
            return;
        }
        let name = format!("{name}, {precision:?}");
        let setup = Setup { backend: self.backend, operands: self.operands, precision, worst: 0.0.into() };
        let outcome = body(&setup, &mut Data::seeded(&name));
        self.report.cases += 1;
        self.report.worst = self.report.worst.max(setup.worst.get());
        self.report.failures.extend(outcome.err().map(|failure| (name, failure)));
    }

    pub fn run(mut self) -> Report {
        let group = self.report.group;
        group.run(&mut self);
        self.report
    }
}
