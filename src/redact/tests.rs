use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::redact;

const ENCRYPTION: &str = "\
# The first provider is the one that was used for writing.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources:
      - secrets
      - configmaps # since March
    providers:
      - aescbc:
          keys:
            - name: key1
              secret: c2VjcmV0IGlzIHNlY3VyZQ==
      - kms: {name: vault, endpoint: 'unix:///run/kms.sock'}
      - identity: {}
";
const KUBECONFIG: &str = "\
apiVersion: v1
kind: Config
clusters:
- cluster:
    server: https://10.0.0.1:6443
  name: kubernetes
- cluster:
    server: https://bob:walrus@proxy.example
  name: proxied
contexts:
- context: {cluster: kubernetes, user: 'system:kube-scheduler', namespace: default}
  name: scheduler@kubernetes
current-context: scheduler@kubernetes
users:
- name: system:kube-scheduler
  user:
    token: abcdef.0123456789abcdef
    password: 0123
";
const TOKENS: &str = "31ada4fd-adec-460c-809a-9e56ceb75269,alice,1001,\"ops,dev\"\nopensesame,carol,1002\n";
const ENV: &str = "export DB_PASSWORD='tiger lily'\nAPI_TOKEN=swordfish\nDEBUG=1\nEMPTY_ONE=\nCA=/etc/pki/app/ca.crt\n\
    URL=postgres://app:marmot@db/app\nPIN=42\n";
const HAPROXY: &str = "\
defaults
  mode http
  timeout connect 5s
listen stats
  bind *:8404
  stats auth admin:hunter
userlist staff
  user joe insecure-password letmein
backend api
  server cp1 10.0.0.7:6443 check
# the old password was badger
";
const JSON: &str = r#"{"auths":{"registry":{"auth":"ZGF2ZTpvdHRlcnM=","note":"a\u0062cde","list":["ferret"]}}}"#;
const SECRET: &str = "apiVersion: v1\nkind: Secret\nstringData:\n  user: mallory\n---\npassword: Secret\n";
const PUBLIC: &str = "args: [--ca=/etc/pki/app/ca.crt, --peer=10.0.0.7:6443, --names=hunters, https://a]";

fn redacted(log: &str, file: &str) -> String {
    redact(log, &[file.into()], PUBLIC)
}

#[test]
fn errors_stay_readable() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let files = [ENCRYPTION, KUBECONFIG, TOKENS, ENV, HAPROXY, JSON, &key].map(Vec::from);
    for log in [
        "no matching key was found for the provided AES transformer",
        "failed to list secrets: unable to transform key \"/registry/configmaps/default/a\"",
        "error while parsing file: resources[0].providers[0].aescbc.keys[0].secret: Invalid value, for key1",
        "no kind \"EncryptionConfiguration\" is registered for version \"apiserver.config.k8s.io/v1\"",
        "unknown resources: provider vault at unix:///run/kms.sock is down",
        "Get \"https://10.0.0.1:6443/api\": dial tcp 10.0.0.1:6443: connect: connection refused",
        "User \"system:kube-scheduler\" cannot get leases in context scheduler@kubernetes",
        "DB_PASSWORD, API_TOKEN and EMPTY_ONE must be set; exit status 1",
        "open /etc/pki/app/ca.crt: no such file or directory",
        "[ALERT] backend has no server available: check of 10.0.0.7:6443 failed, cannot bind socket",
        "tls: failed to find PEM block with type ending in \"PRIVATE KEY\" in key input",
    ] {
        assert_eq!(redact(log, &files, PUBLIC), log);
    }
}

#[test]
fn values_are_hidden() {
    for (file, log, expected) in [
        (ENCRYPTION, "bad key c2VjcmV0IGlzIHNlY3VyZQ==.", "bad key #."),
        (ENCRYPTION, "bad key <secret is secure>", "bad key <#>"),
        (ENCRYPTION, "near (IGlzIHNlY3)", "near (#)"),
        (KUBECONFIG, "token (abcdef.0123456789abcdef), pin 0123", "token (#), pin #"),
        (KUBECONFIG, "as walrus", "as #"),
        (TOKENS, "alice, (460c-809a), opensesame in ops", "#, (#), # in ops"),
        (ENV, "<tiger lily> swordfish marmot 42 1420", "<#> # # # 1420"),
        (ENV, r"a\nswordfish\n \u003dmarmot %3Dmarmot marmots", r"a\n#\n \u003d# %3D# marmots"),
        (ENV, "line <API_TOKEN=swordfish> c3dvcmRmaXNo", "line <#> #"),
        (HAPROXY, "hunter, letmein, badger", "#, #, #"),
        (HAPROXY, "at 'stats auth admin:hunter'", "at '#'"),
        (HAPROXY, "Basic YWRtaW46aHVudGVy", "Basic #"),
        (JSON, "auth as dave with otters, abcde, ferret", "auth as # with #, #, #"),
        (SECRET, "mallory Secret", "# #"),
        ("pin\n", "é<pin>é spins cGluCg==!", "é<#>é spins #!"),
        ("x9Kq27LmZp04: admin", "no (x9Kq27LmZp04)", "no (#)"),
        ("pass: a\"b\\c", r#"got <a\"b\\c>"#, "got <#>"),
        ("correct-horse-battery", "(rect-horse-ba) horse", "(#) horse"),
        ("", "nothing", "nothing"),
    ] {
        assert_eq!(redacted(log, file), expected.replace('#', "[redacted]"), "{log}");
    }
}

#[test]
fn nothing_is_left_of_a_file_that_is_logged() {
    let key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    for file in [ENCRYPTION, KUBECONFIG, TOKENS, ENV, HAPROXY, JSON, &key] {
        for log in [file.into(), STANDARD.encode(file)].into_iter().chain(file.lines().map(String::from)) {
            let left = redact(&log, &[file.into()], "");
            assert_eq!(left.replace("[redacted]", "").trim(), "", "{log}");
        }
    }
    let body = key.lines().nth(2).unwrap();
    assert_eq!(redacted(&format!("at <{}>", &body[5..25]), &key), "at <[redacted]>");
}

#[test]
fn no_random_value_survives() {
    const ALPHABETS: [&str; 5] = [
        "abcdefghijklmnopqrstuvwxyz",
        "0123456789",
        "0123456789abcdef",
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
        "abcdefgXYZ0189!$%^*()_-+=:;@~?<>.{}[]|é",
    ];
    const FILES: [&str; 11] = [
        "§",
        "a: b\nvalue: §\n",
        "value: \"§\" # note\n",
        "A=b\nVALUE=§\n",
        "list:\n- §\n",
        "one,§,three\n",
        "{\"a\":1,\"b\":[\"§\"]}",
        "  stats auth admin:§\n",
        "requirepass §\n",
        "<user word='§'/>",
        "apiVersion: v1\nkind: Config\nusers:\n- name: a\n  user: {token: \"§\"}\n",
    ];
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let alphabet: Vec<char> = random.choice(ALPHABETS).unwrap().chars().collect();
        let value: String = (0..random.usize(4..48)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let file = random.choice(FILES).unwrap().replace('§', &value);
        let log = format!("`{value}` \\n{value} `{}`", STANDARD.encode(&value));
        assert_eq!(redacted(&log, &file), "`[redacted]` \\n[redacted] `[redacted]`", "seed {seed}: {file}");
    }
}

#[test]
fn repetition_does_not_multiply_the_cost() {
    // Matching each place in one against each place in the other would not end.
    let file = "aaaa1111 ".repeat(20_000);
    assert_eq!(redacted(file[..16_380].trim(), &file), "[redacted]");
}

#[test]
fn keys_are_taken_out_by_their_looks_and_paths_stay() {
    let log = "saved /var/lib/etcd/backups/snapshot.db: BackoffLimitExceeded\n\
               MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj\n\
               secret: c2VjcmV0c2VjcmV0c2Vj0w==, é hex=000102030405060708090a0b0c0d0e0f";
    let left =
        "saved /var/lib/etcd/backups/snapshot.db: BackoffLimitExceeded\n[redacted]\nsecret: [redacted], é [redacted]";
    assert_eq!(super::wary_tail(log, &[]), left);
    let password = "x9!AbCdEfGhIjKlMnOpQrStUv#q2";
    assert_eq!(super::wary_tail(&format!("with {password}"), &[password.into()]), "with [redacted]");
}
