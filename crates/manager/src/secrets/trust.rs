//! Makes a command's tools trust its certificate authority, beside all that they trust outside.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base64::Engine;
use holdpen_model::backend::Machine;
use holdpen_model::command::Invocation;
use holdpen_model::secrets::Interception;
use holdpen_model::text::encode_bytes;
use holdpen_model::{RawPath, RawString};
use holdpen_sys::disk::real_path;
use holdpen_sys::files::read_regular;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;
use sha1::{Digest, Sha1};

use crate::host_environment::CERTIFICATE_VARIABLES;
use crate::{HostEnvironment, Sandbox};

const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"];
const OWN_FOLDER: &str = "/etc/holdpen";
/// Each of these replaces its tool's list.
const BUNDLE_VARIABLES: &str = "SSL_CERT_FILE REQUESTS_CA_BUNDLE PIP_CERT CURL_CA_BUNDLE GIT_SSL_CAINFO CARGO_HTTP_CAINFO DENO_CERT \
    AWS_CA_BUNDLE CODEX_CA_CERTIFICATE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS NPM_CONFIG_CAFILE";
const LARGEST_FILE: u64 = 8 << 20;

/// In DER.
type Certificates = BTreeSet<Vec<u8>>;

impl HostEnvironment {
    pub(super) fn lend_trust(
        &self,
        sandbox: &Sandbox,
        authority: Vec<u8>,
        invocation: &mut Invocation,
        found: &mut Interception,
    ) {
        let system_bundle = SYSTEM_BUNDLES.iter().find_map(|file| real_path(file).ok());
        let mut roots = match &system_bundle {
            Some(file) => certificates_in(file),
            None => rustls_native_certs::load_native_certs().certs.iter().map(|own| own.to_vec()).collect(),
        };
        let mut added = &self.own_roots(sandbox, invocation) - &roots;
        roots.extend(added.clone());
        found.roots = pem(&roots);
        added.insert(authority.clone());
        let bundle = found.roots.clone() + &pem([&authority]);
        roots.insert(authority);

        let is_here = sandbox.backend().machine() == Machine::Host;
        let own = |name: &str| PathBuf::from(format!("{OWN_FOLDER}/{name}"));
        // In the system's own place, it also serves the tools that heed no variable.
        let bundle_file = system_bundle.filter(|_| is_here).unwrap_or_else(|| own("ca-bundle.pem"));
        let mut set =
            |name: &str, value: &Path| _ = found.variables.insert(name.into(), RawString::new(value));
        BUNDLE_VARIABLES.split_whitespace().for_each(|name| set(name, &bundle_file));
        let (files, granted) = (&mut invocation.caller.trust_files, &sandbox.policy.permissions.file_system);
        // Node reads its file at each start, so that is kept short. But no file can be added to a folder of the host.
        if granted.read.iter().chain(&granted.write).any(|grant| Path::new(OWN_FOLDER).starts_with(grant)) {
            set("NODE_EXTRA_CA_CERTS", &bundle_file);
        } else {
            set("NODE_EXTRA_CA_CERTS", &own("ca.pem"));
            files.push((RawPath(own("ca.pem")), pem(&added)));
        }
        files.push((RawPath(bundle_file), bundle));
        if is_here {
            let with_its_own = |store: PathBuf| {
                let all =
                    &roots | &certificates_within(&read_regular(&store, LARGEST_FILE).unwrap_or_default());
                (RawPath(store), encode_bytes(&java_store(&all)))
            };
            files.extend(self.java_stores().into_iter().map(with_its_own));
        } else {
            // Where an image keeps its store is not known here. Java prints a line about this variable at each start.
            files.push((RawPath(own("cacerts")), encode_bytes(&java_store(&roots))));
            let given =
                invocation.env.get("JAVA_TOOL_OPTIONS").and_then(|given| given.to_str()).unwrap_or_default();
            set(
                "JAVA_TOOL_OPTIONS",
                format!("-Djavax.net.ssl.trustStore={OWN_FOLDER}/cacerts {given}").trim().as_ref(),
            );
        }
    }

    /// Those that the user's variables and package tools name, such as a company's.
    fn own_roots(&self, sandbox: &Sandbox, invocation: &Invocation) -> Certificates {
        let names = CERTIFICATE_VARIABLES.split_whitespace().chain(BUNDLE_VARIABLES.split_whitespace());
        let values = names.flat_map(|name| {
            self.variable(name)
                .into_iter()
                .chain(invocation.env.get(name).filter(|_| !self.is_for_a_tenant).map(|value| &**value))
        });
        let of_tools =
            self.registries(&sandbox.policy.settings.profiles).certificates.into_iter().map(|path| path.0);
        let paths: BTreeSet<PathBuf> = values
            .flat_map(std::env::split_paths)
            .map(|path| self.folders.current.join(path))
            .chain(of_tools)
            .collect();
        let of_a_folder =
            |folder: &Path| rustls_native_certs::load_certs_from_paths(None, Some(folder)).certs;
        let each =
            paths.iter().filter(|path| **path != self.folders.current).map(|path| match path.is_dir() {
                true => of_a_folder(path).iter().map(|own| own.to_vec()).collect(),
                false => certificates_in(path),
            });
        each.flatten().collect()
    }

    fn java_stores(&self) -> BTreeSet<PathBuf> {
        let program = self.find_program("java".as_ref()).and_then(|program| real_path(program).ok());
        let homes = self
            .paths_in("JAVA_HOME")
            .chain(program.and_then(|program| Some(program.parent()?.parent()?.into())));
        let stores = homes
            .flat_map(|home| ["lib", "jre/lib"].map(|folder| home.join(folder).join("security/cacerts")));
        stores.chain(JAVA_STORES.map(PathBuf::from)).filter_map(|store| real_path(store).ok()).collect()
    }
}

/// Only its certificates, so a key in the same file stays outside.
fn certificates_in(file: &Path) -> Certificates {
    let text = read_regular(file, LARGEST_FILE).unwrap_or_default();
    CertificateDer::pem_slice_iter(&text).flatten().map(|own| own.to_vec()).collect()
}

/// Both formats in which Java ships its store hold the certificates as they are.
fn certificates_within(store: &[u8]) -> Certificates {
    let at = |start: usize| match store[start..] {
        [0x30, 0x82, high, low, 0x30, 0x82, ..] => {
            store.get(start..start + 4 + usize::from(u16::from_be_bytes([high, low])))
        }
        _ => None,
    };
    let is_sound = |bytes: &&[u8]| ParsedCertificate::try_from(&CertificateDer::from(*bytes)).is_ok();
    (0..store.len()).filter_map(at).filter(is_sound).map(<[u8]>::to_vec).collect()
}

fn pem<'a>(certificates: impl IntoIterator<Item = &'a Vec<u8>>) -> String {
    let block = |der: &Vec<u8>| {
        let lines: String =
            der.chunks(48).map(|line| base64::prelude::BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    };
    certificates.into_iter().map(block).collect()
}

/// In the format JKS, with Java's usual password.
fn java_store(certificates: &Certificates) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const TRUSTED_ENTRY: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [MAGIC, 2, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (number, der) in certificates.iter().enumerate() {
        let (alias, date, length) = (text(&number.to_string()), [0; 8], (der.len() as u32).to_be_bytes());
        store
            .extend([&TRUSTED_ENTRY.to_be_bytes()[..], &alias, &date, &text("X.509"), &length, der].concat());
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest =
        Sha1::new().chain_update(password).chain_update("Mighty Aphrodite").chain_update(&store).finalize();
    [&store[..], &digest].concat()
}
