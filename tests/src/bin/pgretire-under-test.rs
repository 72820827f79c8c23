//! The `pgretire` command, built here because Cargo gives a test only its own package's binaries.

fn main() -> std::process::ExitCode {
    pgretire_cli::main()
}
