//! Writes the manual pages and the shell completions below a `share` directory.

use std::{env, fs, io, path::PathBuf};

use clap_complete::Shell;

fn main() -> io::Result<()> {
    let share = PathBuf::from(env::args_os().nth(1).expect("the argument is a directory"));
    fs::create_dir_all(share.join("man/man1"))?;
    clap_mangen::generate_to(stallscope::command(), share.join("man/man1"))?;
    for (shell, directory, name) in [
        (Shell::Bash, "bash-completion/completions", "stallscope"),
        (Shell::Zsh, "zsh/vendor-completions", "_stallscope"),
        (Shell::Fish, "fish/vendor_completions.d", "stallscope.fish"),
    ] {
        fs::create_dir_all(share.join(directory))?;
        let mut file = fs::File::create(share.join(directory).join(name))?;
        clap_complete::generate(shell, &mut stallscope::command(), "stallscope", &mut file);
    }
    Ok(())
}
