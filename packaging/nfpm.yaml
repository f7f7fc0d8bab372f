# scripts/release.sh sets the variables.
name: fhsnode
arch: ${DEB_ARCH}
version: ${DEB_VERSION}
version_schema: none
section: net
priority: optional
maintainer: The fhsnode project
license: MIT
description: |
  provider node for the FHS peer-to-peer network
  Puts this machine's language model, embeddings or tools on an FHS swarm.
depends:
  - ca-certificates
  - passwd
suggests:
  - llama.cpp
contents:
  - src: ${BINARY}
    dst: /usr/bin/fhsnode
    expand: true
    file_info: { mode: 0755 }
  - src: packaging/fhsnode@.service
    dst: /usr/lib/systemd/system/fhsnode@.service
    file_info: { mode: 0644 }
  - src: packaging/config/*.toml
    dst: /etc/fhsnode/
    type: config|noreplace
    file_info: { mode: 0640 }
  - src: LICENSE
    dst: /usr/share/doc/fhsnode/copyright
    file_info: { mode: 0644 }
scripts:
  postinstall: packaging/postinst
  preremove: packaging/prerm
