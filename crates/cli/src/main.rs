//! The `seamweld` command.

fn main() -> std::process::ExitCode {
    seamweld_cli::main(std::env::args_os()).into()
}
