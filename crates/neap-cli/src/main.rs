//! The `neap` binary.

fn main() -> std::process::ExitCode {
    neap_cli::main()
}
