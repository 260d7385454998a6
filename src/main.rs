fn main() -> std::process::ExitCode {
    faro::main()
}
