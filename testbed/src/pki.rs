//! The cluster's certificate authority.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};

use crate::{Result, files, image::sha256};

/// The group that the API server lets do anything.
pub const MASTERS: &str = "system:masters";

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// Writes `<stem>.crt` and `<stem>.key`.
    pub fn write(&self, stem: &Path) -> Result<()> {
        files::write(&stem.with_extension("crt"), &self.certificate)?;
        files::write(&stem.with_extension("key"), &self.key)
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Result<Self> {
        Self::named("testbed")
    }

    pub fn named(name: &str) -> Result<Self> {
        let mut params = named(name, Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn identity(&self) -> Identity {
        Identity { certificate: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    /// In the form by which `kubeadm join` recognizes its cluster.
    pub fn key_hash(&self) -> String {
        format!("sha256:{}", sha256(&self.0.key().subject_public_key_info()))
    }

    pub fn client(&self, user: &str, group: &str) -> Result<Identity> {
        let mut params = named(user, Vec::new())?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.sign(&params)
    }

    pub fn server(&self, name: &str, hosts: Vec<String>) -> Result<Identity> {
        self.sign(&named(name, hosts)?)
    }

    fn sign(&self, params: &CertificateParams) -> Result<Identity> {
        let key = KeyPair::generate()?;
        Ok(Identity { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

fn named(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
