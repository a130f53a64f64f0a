//! The certificate authority that one command trusts. Its key never reaches the command or the interceptor.

use std::io;
use std::time::Duration;

use holdpen_model::policy::{Host, HostRule};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints,
};

use crate::messages::Identity;

/// A container's clock may lag.
const SLACK: Duration = Duration::from_secs(24 * 3600);
/// Browsers refuse a certificate that lasts much longer.
const LIFE: Duration = Duration::from_secs(360 * 24 * 3600);

/// Returns its certificate and its key, in DER. It can vouch for no other hosts than these.
pub fn create(hosts: &[HostRule]) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let mut params = of_the_authority();
    params.name_constraints = constraints(hosts);
    Ok((params.self_signed(&key).map_err(io::Error::other)?.der().to_vec(), key.serialize_der()))
}

pub fn issue(authority_key: &[u8], host: &Host) -> io::Result<Identity> {
    let issue = || {
        let (issuer, key) =
            (Issuer::new(of_the_authority(), KeyPair::try_from(authority_key)?), KeyPair::generate()?);
        let mut params = named("holdpen gateway");
        params.subject_alt_names = CertificateParams::new([host.to_string()])?.subject_alt_names;
        // Python 3.13 demands it.
        params.use_authority_key_identifier_extension = true;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &issuer)?.der().to_vec();
        Ok::<_, rcgen::Error>(Identity { name: host.to_string(), certificate, key: key.serialize_der() })
    };
    issue().map_err(io::Error::other)
}

fn of_the_authority() -> CertificateParams {
    let mut params = named("holdpen sandbox authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(common_name: &str) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), std::time::SystemTime::now());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = ((now - SLACK).into(), (now + LIFE).into());
    params
}

/// A kind of name that has no permitted subtree would be free, so each kind gets one.
fn constraints(hosts: &[HostRule]) -> Option<NameConstraints> {
    let address = |address: std::net::IpAddr| {
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
            address,
            if address.is_ipv4() { 32 } else { 128 },
        ))
    };
    let mut permitted = vec![GeneralSubtree::DnsName("invalid".into()), address([0, 0, 0, 0].into())];
    for rule in hosts {
        let own = match (rule.exact(), rule.parent()) {
            (Some(host), _)
                if rule.closeness(&Host::Address([127, 0, 0, 1].into())).is_some() && host.is_loopback() =>
            {
                vec![
                    GeneralSubtree::DnsName("localhost".into()),
                    address([127, 0, 0, 1].into()),
                    address(std::net::Ipv6Addr::LOCALHOST.into()),
                ]
            }
            (Some(Host::Address(own)), _) => vec![address(*own)],
            (Some(Host::Name(name)), _) | (_, Some(name)) => vec![GeneralSubtree::DnsName(name.to_string())],
            (None, None) => return None,
        };
        for subtree in own {
            if !permitted.contains(&subtree) {
                permitted.push(subtree);
            }
        }
    }
    Some(NameConstraints { permitted_subtrees: permitted, excluded_subtrees: Vec::new() })
}
