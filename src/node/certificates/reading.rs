//! When the certificates in a file expire. Nothing else is taken from it.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::api::Moment;
use crate::manifest::container::items;
use crate::manifest::yaml;

/// A file with so many authorities is a public trust bundle, whatever its name.
const TRUST_BUNDLE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Validity {
    pub authority: bool,
    pub not_before: Moment,
    pub not_after: Moment,
}

/// One for a PEM file. A kubeconfig may have two: of its users, and of its clusters.
pub(super) fn validities(text: &str) -> Vec<Validity> {
    if !is_kubeconfig(text) {
        return of_pem(text.as_bytes()).into_iter().collect();
    }
    let config = yaml::as_the_kubelet_reads(text.as_bytes()).unwrap_or_default();
    let embedded = |kind: &str, field: &str, authority: bool| {
        let encoded = items(&config[format!("{kind}s")]).filter_map(|entry| entry[kind][field].as_str());
        let decoded = encoded.filter_map(|data| BASE64_STANDARD.decode(data.replace(char::is_whitespace, "")).ok());
        Some(Validity { authority, ..decoded.filter_map(|pem| of_pem(&pem)).min_by_key(|it| it.not_after)? })
    };
    let both =
        [embedded("user", "client-certificate-data", false), embedded("cluster", "certificate-authority-data", true)];
    both.into_iter().flatten().collect()
}

pub(super) fn is_kubeconfig(text: &str) -> bool {
    ["client-certificate-data", "certificate-authority-data"].iter().any(|field| text.contains(field))
}

/// A chain ends with its first link to expire. Authorities stand in for one another, so the last of them counts.
fn of_pem(pem: &[u8]) -> Option<Validity> {
    let read = |der: CertificateDer| {
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let [not_before, not_after] = [certificate.validity().not_before, certificate.validity().not_after]
            .map(|time| Moment(time.timestamp().min(LAST_SECOND).saturating_mul(1000)));
        Some(Validity { authority: certificate.is_ca(), not_before, not_after })
    };
    let all: Vec<Validity> = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).filter_map(read).collect();
    if all.iter().all(|it| it.authority) {
        return all.iter().copied().max_by_key(|it| it.not_after).filter(|_| all.len() < TRUST_BUNDLE);
    }
    // Some public bundles have roots that are too old to say what they are.
    let chain = all.iter().filter(|_| all.iter().filter(|it| it.authority).count() < TRUST_BUNDLE);
    Some(Validity { authority: false, ..*chain.min_by_key(|it| it.not_after)? })
}

/// The start of the year 9999. A certificate that never expires ends with that year, which a status cannot say.
const LAST_SECOND: i64 = 253_370_764_800;
