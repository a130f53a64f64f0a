//! Projects for real tools to work on.

use super::network::Server;
use super::{World, python};

impl World {
    /// A repository with one commit, by a user who has a git name.
    pub fn with_repository(&self) {
        self.sh(
            "git config --global user.name 'Test User' && git config --global user.email user@example.test \
                 && git init -q -b main && mkdir src && echo one >src/a && git add -A && git commit -qm one",
        )
        .ok();
    }

    /// A package whose test needs `greet-1.0.0.tgz`, which lies beside it.
    pub fn with_npm_project(&self) {
        self.sh(r#"mkdir package && echo '{"name":"greet","version":"1.0.0"}' >package/package.json \
            && echo 'module.exports = "hello"' >package/index.js \
            && tar czf greet-1.0.0.tgz package && rm -r package \
            && echo '{"name":"app","scripts":{"test":"node test.js"}}' >package.json \
            && echo 'console.log(require("greet"))' >test.js"#)
            .ok();
    }

    /// Makes a loopback registry the user's own, with one package that exports `hello`.
    pub fn with_registry(&self, package: &'static str) -> Server {
        self.sh(&format!(r#"mkdir -p $OUT/package && cd $OUT && echo '{{"name":"{package}","version":"1.0.0"}}' >package/package.json \
        && echo 'module.exports = "hello"' >package/index.js && tar czf package.tgz package"#)).ok();
        let registry =
            Server::npm_registry(package, std::fs::read(self.outside.join("package.tgz")).unwrap());
        self.write(self.home.join(".npmrc"), format!("registry=http://registry.test:{}/\n", registry.port()));
        registry
    }

    pub fn with_wheel(&self) {
        self.sh(&python(
            r#"
            import zipfile
            with zipfile.ZipFile("greet-1.0-py3-none-any.whl", "w") as wheel:
                wheel.writestr("greet.py", "print('hello')")
                info = "greet-1.0.dist-info/"
                wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
                wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
                wheel.writestr(info + "RECORD", "")
            "#,
        ))
        .ok();
    }

    pub fn with_makefile(&self) {
        self.write("hello.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n");
        self.write("Makefile", "hello: hello.o\n");
    }

    /// The toolchain that built the tests, where rustup would have put it. Add `~/.cargo/bin` to `PATH`.
    pub fn with_rustup(&self) {
        let toolchain = std::path::Path::new(env!("CARGO")).ancestors().nth(2).unwrap().display();
        let rustup = concat!(env!("CARGO_HOME"), "/bin/rustup");
        self.sh("mkdir -p ~/.cargo/bin ~/.rustup/toolchains/own && cd ~/.cargo/bin && ln -s rustup cargo \
                 && ln -s rustup rustc && printf 'version = \"12\"\\ndefault_toolchain = \"own\"\\n' >~/.rustup/settings.toml")
            .ok();
        let copy = format!("{toolchain}/bin {toolchain}/lib ~/.rustup/toolchains/own");
        self.as_tester(&format!(
            "cp {rustup} ~/.cargo/bin && {{ cp -al {copy} 2>/dev/null || cp -a {copy}; }}"
        ))
        .ok();
    }

    /// Builds a C program, with threads, as `./NAME`.
    pub fn with_program(&self, name: &str, source: &str) {
        self.write(format!("{name}.c"), source);
        self.sh(&format!("cc -pthread -D_GNU_SOURCE -o {name} {name}.c")).ok();
    }
}
