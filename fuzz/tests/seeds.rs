//! The inputs that fuzzing starts from, and each that it has found a fault with.

#[test]
fn every_seed_passes() {
    use holdpen_fuzz::{host, policy, requests, settings, text, traffic, transfer, wire};
    let targets = [
        ("host", host as fn(&[u8])),
        ("policy", policy),
        ("requests", requests),
        ("settings", settings),
        ("text", text),
        ("traffic", traffic),
        ("transfer", transfer),
        ("wire", wire),
    ];
    for (name, check) in targets {
        for seed in std::fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
            let seed = seed.unwrap().path();
            println!("{}", seed.display());
            check(&std::fs::read(seed).unwrap());
        }
    }
}
