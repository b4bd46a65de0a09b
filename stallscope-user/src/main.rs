fn main() -> std::process::ExitCode {
    stallscope::main()
}
