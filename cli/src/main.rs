//! The `pgretire` command.

fn main() -> std::process::ExitCode {
    pgretire_cli::main()
}
