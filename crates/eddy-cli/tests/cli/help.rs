//! `--help` and `eddy completions`.

use crate::setup::{Home, succeeds};

/// The indented lines below `heading`.
fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    let below = help.lines().skip_while(|line| *line != heading).skip(1);
    below.map_while(|line| line.strip_prefix("  ")).collect()
}

#[test]
fn every_command_has_examples_whose_flags_exist() {
    let (home, mut commands) = (Home::new(), vec![String::new()]);
    while let Some(command) = commands.pop() {
        let help = String::from_utf8(succeeds(home.run(&format!("{command} --help")))).unwrap();
        let examples = section(&help, "Examples:");
        assert!(examples.iter().any(|line| line.contains(&format!("eddy{command} "))), "{help}");
        // The others are each in the language of their own shell.
        for example in examples.iter().filter(|_| command != " completions") {
            let script = format!("eddy() {{ \"$0\" \"$@\" --help; }}\n{example}");
            let shell =
                home.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_eddy")]).output();
            succeeds(shell.unwrap());
        }
        let names = section(&help, "Commands:").into_iter().filter_map(|it| it.split(' ').next());
        commands.extend(names.filter(|name| *name != "help").map(|it| format!("{command} {it}")));
    }
}

#[test]
fn completions_know_the_flags_and_an_unknown_shell_is_refused() {
    let home = Home::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script =
            String::from_utf8(succeeds(home.run(&format!("completions {shell}")))).unwrap();
        assert!(script.contains("scheduler") && script.contains("workers"), "{shell}");
    }
    assert!(!home.run("completions teletype").status.success());
}
