//! The rules between settings, whether those come from flags or from the file.

/// The first needs one of the others.
const NEEDS: &[(&str, &[&str])] = &[
    // A file that has had a proxy may keep these beside a folder.
    ("proxy-timeout", &["proxy", "site", "dir"]),
    ("proxy-max-spool", &["proxy", "site", "dir"]),
    ("proxy-stream-uploads", &["proxy", "site", "dir"]),
    ("upload-token-file", &["upload"]),
    ("ticket-dir", &["early-data"]),
    ("lb-config-id", &["server-id"]),
    ("lb-nonce-length", &["server-id"]),
    ("lb-key-file", &["server-id"]),
    ("plugin-dir", &["plugin"]),
    ("plugin-deny", &["plugin"]),
    ("plugin-max-window", &["plugin"]),
    ("plugin-control", &["plugin"]),
    ("acme", &["site"]),
    ("acme-email", &["site"]),
    ("acme-directory", &["acme-email", "acme"]),
    ("acme-cacert", &["acme-email", "acme"]),
];

/// The first is refused with any of the others. Unlike in clap's conflicts, a flag does not replace the key.
const REFUSED: &[(&str, &[&str])] = &[
    ("ticket-dir", &["client-ca"]),
    ("site", &["dir", "proxy", "fallback", "listing", "dot-files", "upload", "copy-folders"]),
];

/// A setting that is in force: its key, and its line unless it is a flag.
pub(super) type Setting<'a> = (&'a str, Option<usize>);

/// Gives the line to blame, if there is one, and the cause. `exclude` tells of clap's conflicts.
pub(super) fn check(
    settings: &[Setting<'_>],
    exclude: impl Fn(&str, &str) -> bool,
) -> Result<(), (Option<usize>, String)> {
    let is_refused =
        |a: &str, b: &str| REFUSED.iter().any(|(first, rest)| *first == a && rest.contains(&b));
    for (index, &(key, line)) in settings.iter().enumerate() {
        let clashes =
            |it: &&Setting| exclude(key, it.0) || is_refused(key, it.0) || is_refused(it.0, key);
        if let Some(&other) = settings[..index].iter().find(clashes) {
            return Err((
                line,
                format!("{} cannot be used with {}", name((key, line)), name(other)),
            ));
        }
        if let Some((_, needed)) = NEEDS.iter().find(|(first, _)| *first == key)
            && !settings.iter().any(|it| needed.contains(&it.0))
        {
            return Err((line, format!("{} needs {}", name((key, line)), name((needed[0], line)))));
        }
    }
    Ok(())
}

fn name(setting: Setting<'_>) -> String {
    match setting {
        ("site", _) => "[[site]] tables in a configuration file".into(),
        ("dir", None) => "a folder on the command line".into(),
        (key, None) => format!("--{key}"),
        (key, Some(_)) => key.into(),
    }
}
