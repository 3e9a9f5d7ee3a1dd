//! Assembles a kernel's WGSL from the files in `shaders/`.
//!
//! A line that starts with `#` is a directive:
//! - `#include NAME` inserts a file;
//! - `#if FLAG` or `#if !FLAG`, with any `#elif` and `#else`, runs to its `#end`;
//! - `#repeat x COUNT` writes the lines up to its `#end` that many times, with `$x` counting from 0.
//!
//! A flag is a constant that is not 0. Storage buffers get their bindings in order of declaration.

use std::fmt::Write;

macro_rules! files {
    ($($name:ident)+) => { [$((stringify!($name), include_str!(concat!("../../shaders/", stringify!($name), ".wgsl")))),+] };
}

const FILES: [(&str, &str); 18] = files!(attention cache combine common group pick pick_common product product_common
    product_matrix reduce rope route row select summarise tables weights);

pub type Constants = Vec<(String, u32)>;

/// Returns the source, and each buffer's name with whether it is read-only.
///
/// # Panics
/// On a malformed directive. The files are part of the crate, and its tests assemble every variant.
pub fn assemble(file: &str, constants: &Constants) -> (String, Vec<(String, bool)>) {
    let mut assembler = Assembler { constants, wgsl: String::new(), bindings: Vec::new() };
    assembler.include(file);
    for (name, value) in constants {
        _ = writeln!(assembler.wgsl, "const {name} = {value}u;");
    }
    (assembler.wgsl, assembler.bindings)
}

struct Assembler<'a> {
    constants: &'a Constants,
    wgsl: String,
    bindings: Vec<(String, bool)>,
}

impl Assembler<'_> {
    fn include(&mut self, name: &str) {
        let (_, text) = FILES.iter().find(|file| file.0 == name).expect("an included file exists");
        self.expand(&text.lines().collect::<Vec<_>>());
    }

    fn expand(&mut self, mut lines: &[&str]) {
        while let [line, rest @ ..] = lines {
            let length = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["#if", _] => {
                    let marks = marks(lines);
                    if let Some(branch) = marks.windows(2).find(|branch| self.holds(lines[branch[0]])) {
                        self.expand(&lines[branch[0] + 1..branch[1]]);
                    }
                    marks[marks.len() - 1]
                }
                ["#repeat", counter, count] => {
                    let end = marks(lines)[1];
                    for index in 0..count.parse().unwrap_or_else(|_| self.value(count)) {
                        let body = lines[1..end].join("\n").replace(&format!("${counter}"), &index.to_string());
                        self.expand(&body.lines().collect::<Vec<_>>());
                    }
                    end
                }
                ["#include", name] => {
                    self.include(name);
                    0
                }
                ["var<storage,", access, name, ..] => {
                    _ = writeln!(self.wgsl, "@group(0) @binding({}) {line}", self.bindings.len());
                    self.bindings.push((name.trim_end_matches(':').into(), access == "read>"));
                    0
                }
                _ => {
                    _ = writeln!(self.wgsl, "{line}");
                    0
                }
            };
            lines = &rest[length..];
        }
    }

    fn holds(&self, directive: &str) -> bool {
        directive
            .split_whitespace()
            .nth(1)
            .is_none_or(|flag| (self.value(flag.trim_start_matches('!')) == 0) == flag.starts_with('!'))
    }

    fn value(&self, name: &str) -> u32 {
        self.constants.iter().find(|constant| constant.0 == name).unwrap_or_else(|| panic!("{name} is not defined")).1
    }
}

/// The indices of the directive that opens `lines`, of its branches and of its `#end`.
fn marks(lines: &[&str]) -> Vec<usize> {
    let (mut marks, mut depth) = (Vec::new(), 0);
    for (index, line) in lines.iter().enumerate() {
        let opens = line.starts_with("#if") || line.starts_with("#repeat");
        let closes = line.starts_with("#end");
        depth += usize::from(opens);
        if depth == 1 && (opens || closes || line.starts_with("#el")) {
            marks.push(index);
        }
        depth -= usize::from(closes);
        if depth == 0 {
            return marks;
        }
    }
    panic!("`{}` has no #end", lines[0])
}
