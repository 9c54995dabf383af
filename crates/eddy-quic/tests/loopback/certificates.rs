use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::CertificateError;

use crate::*;

struct Files(tempfile::TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path
    }

    fn load(
        &self,
        certificate: impl AsRef<[u8]>,
        key: impl AsRef<[u8]>,
    ) -> Result<Identity, tls::Error> {
        Identity::from_files(self.write("cert", certificate), self.write("key", key))
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    pem::encode(&pem::Pem::new(label, der))
}

#[test]
fn every_key_format_loads_as_pem_and_as_der() {
    let files = Files::new();
    let kinds = [
        (&rcgen::PKCS_ECDSA_P256_SHA256, "EC PRIVATE KEY", 29),
        (&rcgen::PKCS_RSA_SHA256, "RSA PRIVATE KEY", 26),
    ];
    for (algorithm, label, header_len) in kinds {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let certificate =
            CertificateParams::new(["localhost".into()]).unwrap().self_signed(&key).unwrap();
        let pkcs8 = key.serialize_der();
        // The SEC1 or PKCS#1 key is the last field of the PKCS#8 key.
        for (label, der) in [("PRIVATE KEY", &pkcs8[..]), (label, &pkcs8[header_len..])] {
            assert_eq!(files.load(certificate.der(), der).unwrap().key().secret_der(), der);
            assert_eq!(
                files.load(certificate.pem(), pem(label, der)).unwrap().key().secret_der(),
                der
            );
        }
    }
}

#[test]
fn pem_loads_however_an_editor_has_saved_it() {
    let (files, identity) = (Files::new(), Identity::self_signed(&["localhost"]).unwrap());
    let both = identity.key_pem() + &identity.certificate_pem();
    let variants = [
        both.replace('\n', "\r\n").into_bytes(),
        both.replace('\n', "\r").into_bytes(),
        both.replace('\n', " \n\t").into_bytes(),
        both.replace('\n', "").into_bytes(),
        both.replace('\n', "\\n").into_bytes(),
        format!("\u{feff}{both}").into_bytes(),
        format!("0: a title\n{}", both.trim_end()).into_bytes(),
        format!("\u{feff}{both}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for variant in variants {
        assert_eq!(files.load(&variant, &variant).unwrap().certificates(), identity.certificates());
    }
}

#[test]
fn wrong_files_get_errors_that_say_what_to_do() {
    let files = Files::new();
    let [one, other] = [(); 2].map(|()| Identity::self_signed(&["localhost"]).unwrap());
    let (certificate, key) = (one.certificate_pem(), one.key_pem());
    let cases = [
        (&certificate[..], &other.key_pem()[..], "does not belong to"),
        (&key, &certificate, "holds no certificate"),
        (&certificate, &certificate, "holds no private key"),
        (&certificate[..99], &key, "damaged or cut-off"),
        (&certificate, &pem("ENCRYPTED PRIVATE KEY", b"x"), "decrypt it first"),
        ("", &key, "holds no certificate"),
    ];
    for (certificate, key, advice) in cases {
        let error = files.load(certificate, key).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
    assert!(matches!(
        Trust::from_file(files.0.path().join("absent")),
        Err(tls::Error::Read { .. })
    ));
}

/// What a client objects to in a server with this identity.
async fn objection(identity: &Identity, trust: Trust) -> Option<CertificateError> {
    let client = ClientConfig::new(tls::client(trust, &["test"]).unwrap());
    let ends = Ends::new((client, ServerConfig::new(tls::server(identity, &["test"]).unwrap())));
    let connecting = ends.dial(ends.server.local_addr().unwrap());
    let _accepting = ends.server.accept().await.unwrap().accept();
    let ConnectionError::Transport(error) = connecting.await.err()? else { panic!() };
    let Some(rustls::Error::InvalidCertificate(objection)) = error.tls_error() else {
        panic!("{error}")
    };
    Some(objection.clone())
}

#[tokio::test]
async fn a_self_signed_ca_certificate_is_trusted_only_by_name_and_in_date() {
    let files = Files::new();
    let make = |name: &str, last_year| {
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        (params.is_ca, params.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), rcgen::date_time_ymd(last_year, 1, 1));
        files.load(params.self_signed(&key).unwrap().pem(), key.serialize_pem()).unwrap()
    };
    let pinned = |identity: &Identity| Trust::Certificates(identity.certificates().to_vec());
    let (good, expired, misnamed) =
        (make("localhost", 3000), make("localhost", 2001), make("elsewhere", 3000));
    assert_eq!(objection(&good, pinned(&good)).await, None);
    assert_eq!(objection(&good, pinned(&misnamed)).await, Some(CertificateError::UnknownIssuer));
    assert!(matches!(
        objection(&expired, pinned(&expired)).await,
        Some(CertificateError::ExpiredContext { .. })
    ));
    assert!(matches!(
        objection(&misnamed, pinned(&misnamed)).await,
        Some(CertificateError::NotValidForNameContext { .. })
    ));
    assert_eq!(objection(&expired, Trust::Insecure).await, None);
}

#[test]
fn an_identity_comes_from_memory_unless_its_key_is_anothers() {
    let [own, other] = [(); 2].map(|()| Identity::self_signed(&["a"]).unwrap());
    let both = own.key_pem() + &own.certificate_pem();
    let copy = Identity::from_pem(both.as_bytes(), both.as_bytes()).unwrap();
    assert_eq!(copy.certificates(), own.certificates());
    assert!(Identity::new(own.certificates().to_vec(), other.key().clone_key()).is_err());
    assert!(matches!(Identity::new(vec![], own.key().clone_key()), Err(tls::Error::NoCertificate)));
    assert!(matches!(Identity::from_pem(both.as_bytes(), b""), Err(tls::Error::NoKey)));
}

#[tokio::test]
async fn a_fingerprint_admits_one_certificate_under_any_name_at_either_end() {
    let [server, client, stranger] = [(); 3].map(|()| Identity::self_signed(&["a"]).unwrap());
    for (of_server, of_client, works) in
        [(&server, &client, true), (&stranger, &client, false), (&server, &stranger, false)]
    {
        let trust = Trust::Fingerprints(vec![of_server.fingerprint()]);
        let clients = tls::ClientAuth::Fingerprints(vec![of_client.fingerprint()]);
        let certificates = tls::Certificates::new([&server]).unwrap();
        let ends = Ends::new((
            ClientConfig::new(tls::client_as(&client, trust, &["test"]).unwrap()),
            ServerConfig::new(tls::server_with(certificates, clients, &["test"]).unwrap()),
        ));
        let _connecting = ends.dial(ends.server.local_addr().unwrap());
        assert_eq!(ends.server.accept().await.unwrap().await.is_ok(), works);
    }
}

#[test]
fn a_fingerprint_is_sha_256_and_is_read_as_openssl_prints_it() {
    let hash = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let fingerprint = tls::Fingerprint::of(&b"abc".as_slice().into());
    assert_eq!(fingerprint.to_string(), hash);
    let with_colons = fingerprint.0.map(|byte| format!("{byte:02X}")).join(":") + "\r\n";
    assert_eq!(with_colons.parse(), Ok(fingerprint));
    assert!(hash[1..].parse::<tls::Fingerprint>().is_err());
}
