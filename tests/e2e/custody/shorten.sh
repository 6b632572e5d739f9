#!/bin/sh
# Runs on a node. Signs the components' certificates anew, for a long life of which ten days are left.
set -eu
pki=/etc/kubernetes/pki
cd "$(mktemp -d)"
touch index
cat >settings <<END
[ca]
default_ca = own
[own]
database = index
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
copy_extensions = copy
policy = names
[names]
organizationName = optional
commonName = supplied
END

# Usage: shorten PAIR AUTHORITY, each a path without .crt or .key
shorten() {
    openssl x509 -x509toreq -copy_extensions copy -in "$1.crt" -key "$1.key" -out request
    openssl ca -config settings -batch -notext -in request -cert "$2.crt" -keyfile "$2.key" \
        -startdate 20200101000000Z -days 10 -out "$1.new"
    mv "$1.new" "$1.crt"
}

for name in etcd/server etcd/peer apiserver-etcd-client; do shorten "$pki/$name" "$pki/etcd/ca"; done
for name in apiserver apiserver-kubelet-client; do shorten "$pki/$name" "$pki/ca"; done
shorten "$pki/front-proxy-client" "$pki/front-proxy-ca"
for file in /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf; do
    sed -n 's/.*client-certificate-data: //p' "$file" | base64 -d >user.crt
    sed -n 's/.*client-key-data: //p' "$file" | base64 -d >user.key
    shorten user "$pki/ca"
    sed -i "s|client-certificate-data: .*|client-certificate-data: $(base64 -w0 user.crt)|" "$file"
done
