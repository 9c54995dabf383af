//! What is in the folder, and is not served.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use eddy_quic::tls::Identity;

use crate::Folder;

#[tokio::test]
async fn keys_secrets_and_logs_are_known_under_any_name() {
    let (mut folder, identity) = (Folder::new(), Identity::self_signed(&["a"]).unwrap());
    folder.service = folder.service.owner_only_files(true);
    let (key, hex) = (identity.key_pem(), "0a".repeat(32));
    let wide = [0xfeff].into_iter().chain(key.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let log =
        r#"::1 - - [06/Nov/2026:08:49:37 +0000] "GET /?token=1 HTTP/3.0" 200 5 "-" "-" 0.002"#;
    let texts = [
        key.clone(),
        identity.certificate_pem() + &key + &" ".repeat(100_000),
        key.replace("PRIVATE", "OPENSSH PRIVATE").replace('\n', "\r\n"),
        key.replace("PRIVATE KEY", "PGP PRIVATE KEY BLOCK"),
        format!("{{\"private_key\": {key:?}}}"),
        format!("\u{feff}# ours\r\n eddy-secrets 1\r\n{hex}\r\n"),
        format!("CLIENT_HANDSHAKE_TRAFFIC_SECRET {hex} {hex}\n"),
        identity.certificate_pem().repeat(400) + &key,
        format!("KEY=\"{}\"", key.replace('\n', " ")),
        format!("{log}\n"),
        format!("Serving www on\n  https://localhost:4433/\n{log}\n"),
        format!("{log} control\n"),
    ];
    for content in
        texts.map(Vec::from).into_iter().chain([wide, identity.key().secret_der().into()])
    {
        fs::write(folder.root.join("copy"), &content).unwrap();
        for fields in [&[][..], &[("range", "bytes=100-")]] {
            let shown = String::from_utf8_lossy(&content[..40]);
            assert_eq!(folder.summary("/copy", fields).await, "404 ", "{shown}");
        }
    }
}

#[tokio::test]
async fn certificates_and_text_about_keys_are_served() {
    let (folder, identity) = (Folder::new(), Identity::self_signed(&["a"]).unwrap());
    let texts = [
        identity.certificate_pem(),
        "if (pem.startsWith('-----BEGIN PRIVATE KEY-----')) return parsePkcs8(pem);".into(),
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----".into(),
        format!(
            "The file starts with -----BEGIN PRIVATE KEY----- and has the hash {}",
            "0a".repeat(32)
        ),
        format!(
            "-----BEGIN PRIVATE KEY-----\n{}\n...\n-----END PRIVATE KEY-----",
            "MIIE".repeat(16)
        ),
        format!("The line `eddy-secrets 1` comes first. SHA-256: {}", "0a".repeat(32)),
    ];
    for content in texts.map(Vec::from).into_iter().chain([identity.certificates()[0].to_vec()]) {
        fs::write(folder.root.join("copy"), &content).unwrap();
        assert!(folder.get("/copy", &[]).await.1 == content);
    }
}

#[tokio::test]
async fn what_only_its_owner_may_read_is_served_only_if_the_operator_says_so() {
    let mut folder = Folder::new();
    folder.service = folder.service.listing(true);
    symlink("sub/index.html", folder.root.join("link")).unwrap();
    let set =
        |name, mode| fs::set_permissions(folder.root.join(name), Permissions::from_mode(mode));
    let paths = ["/digits.txt", "/sub/", "/sub/index.html", "/link"];
    assert_eq!(folder.summary("/digits.txt", &[]).await, "200 0123456789");
    for (name, mode) in [("digits.txt", 0o600), ("sub", 0o700), ("empty", 0o640), ("", 0o700)] {
        set(name, mode).unwrap();
    }
    let strict = folder.service.clone();
    for (service, status) in [(strict.clone().owner_only_files(true), 200), (strict, 404)] {
        folder.service = service;
        let page = folder.summary("/", &[]).await;
        for path in paths {
            assert_eq!(folder.get(path, &[]).await.0.status, status, "{path}");
        }
        assert_eq!(["digits", "sub/", ">link<"].map(|it| page.contains(it)), [status == 200; 3]);
        assert_eq!(folder.summary("/empty", &[]).await, "200 ");
    }
}

#[tokio::test]
async fn well_known_is_served_and_no_dot_file_with_it() {
    let folder = Folder::new();
    for name in [".well-known/security.txt", ".well-known/.env", "sub/.well-known/a"] {
        fs::create_dir_all(folder.root.join(name).parent().unwrap()).unwrap();
        fs::write(folder.root.join(name), "text").unwrap();
    }
    assert_eq!(folder.summary("/.well-known/security.txt", &[]).await, "200 text");
    for path in ["/.well-known/.env", "/sub/.well-known/a", "/.well-known/../.env"] {
        assert_eq!(folder.summary(path, &[]).await, "404 ", "{path}");
    }
}
