//! Changing the config of a proxy that is running.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::client::batch;
use crate::lab::free_ports;
use crate::*;

#[test]
fn a_change_applies_on_open_connections_and_a_bad_one_does_not() {
    // As Kubernetes lays out a ConfigMap: the file is a link into a directory that is itself a link.
    let (port, mount) = (free_ports(), tempfile::tempdir().unwrap());
    let path = mount.path().join("config.yaml");
    symlink("..data/config.yaml", &path).unwrap();
    let publish = |changes: Value| {
        let (text, version) = (Proxy::config(&KAFKA, port, changes), tempfile::tempdir_in(&mount).unwrap().keep());
        std::fs::write(version.join("config.yaml"), &text).unwrap();
        symlink(version, mount.path().join("..new")).unwrap();
        std::fs::rename(mount.path().join("..new"), mount.path().join("..data")).unwrap();
        hex::encode(Sha256::digest(text))
    };
    let with_action = |action| json!({"topics": [{"match": "*", "action": action}]});

    let first = publish(with_action("report"));
    let shop = Shop::behind(Proxy::launch_with_file(&path, port).ready(), 1);
    let mut client = shop.proxy.client();
    let mut assert_state = |hash: &str, code, failed| {
        assert_eq!(client.produce(&shop.topic, &batch(&[shop.bad()])).0, code);
        assert_eq!(
            [shop.proxy.metric("config_info", &[("hash", hash)]), shop.proxy.metric("config_info", &[])],
            [1, 1]
        );
        assert_eq!(shop.proxy.metric("config_reload_failed", &[]), failed);
    };
    assert_state(&first, 0, 0);

    let second = publish(with_action("reject"));
    shop.proxy.log(&second);
    assert_state(&second, INVALID_RECORD, 0);

    let mut needs_restart = with_action("off");
    needs_restart["limits"] = json!({"memory": "1GiB"});
    for (changes, complaint) in
        [(with_action("of"), "did you mean `off`?"), (needs_restart, "a change to `limits` needs a restart")]
    {
        publish(changes);
        shop.proxy.process.signal("HUP");
        assert_eq!(shop.proxy.log(complaint)["message"], "cannot reload the config; the old one stays in force");
        assert_state(&second, INVALID_RECORD, 1);
    }

    let last = publish(with_action("off"));
    shop.proxy.log(&last);
    assert_state(&last, 0, 0);
}
