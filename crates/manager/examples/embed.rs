use holdpen_manager::{Job, Manager, Result, Sources, Within};

fn main() -> Result<()> {
    let manager = Manager::open()?.owned_by("example");
    let limits = Sources { quota_json: Some(r#"{"memory": "512m"}"#.into()), ..Sources::default() };
    let sandbox = manager.create_workspace("hello", limits)?;

    manager.write_file(&sandbox, Within::Workspace, "hello.sh".as_ref(), b"echo hello from inside")?;
    let job = Job { argv: vec!["sh".into(), "hello.sh".into()], ..Job::default() }.without_input();
    let finished = manager.start(&sandbox, job)?.finish(b"", |_stream, _bytes| {})?;
    print!("{}", finished.stdout);

    manager.destroy(&sandbox.id).map(drop)
}
