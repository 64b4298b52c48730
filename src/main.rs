//! The `fairweave` program.

fn main() -> std::process::ExitCode {
    fairweave::cli::run()
}
