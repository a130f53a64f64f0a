//! A supervisor's socket is of no use without the secret in the state folder.

use crate::support::python;

cases! {
    fn a_caller_without_the_secret_is_refused(w) {
        let made = w.sh("holdpen create box --json").ok().json();
        let id = made["id"].as_str().unwrap();
        w.exec(id, "true").ok();
        w.sh(&format!("stat -c '%a %s' $STATE/live/{id}.secret")).prints("600 32");
        let measure = |secret: &str| {
            let caller = python(&format!(r#"
                import socket
                s = socket.socket(socket.AF_UNIX); s.connect("{id}.sock")
                s.sendall({secret} + (9).to_bytes(4, "little") + b'"Measure"')
                try:
                    while said := s.recv(4096): print(said)
                except ConnectionResetError: pass"#));
            w.sh(&format!("cd $STATE/live && {caller}")).ok()
        };
        measure(&format!("open('{id}.secret', 'rb').read()")).says("Holders");
        measure("bytes(32)").says(r#""is_refusal":true"#).lacks("Holders");

        w.sh(&format!("cd $STATE/live && mv {id}.secret kept"));
        w.exec(id, "true").exits(125).says("refuses the secret");
        w.sh(&format!("cd $STATE/live && mv kept {id}.secret && holdpen stop {id} && test ! -e {id}.secret")).ok();
    }
}
