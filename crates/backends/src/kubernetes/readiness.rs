//! Reads a pod's state and its events: whether to go on waiting, and if not, the cluster's own reason.

use serde_json::Value;

use super::api::text;

/// The kubelet would try these again for ever.
const HOPELESS: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

#[derive(Debug, PartialEq)]
pub enum Stage {
    Waiting,
    WantsEngine,
    Ready,
    Failed(String),
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn reason(state: &Value) -> String {
    format!("{}: {}", text(&state["reason"]), text(&state["message"]).trim())
}

pub fn stage(pod: &Value) -> Stage {
    let status = &pod["status"];
    if pod.is_null() || !pod["metadata"]["deletionTimestamp"].is_null() {
        return Stage::Failed("it was deleted".into());
    }
    let [first, main] = ["initContainerStatuses", "containerStatuses"].map(|key| &status[key][0]["state"]);
    for state in [first, main] {
        let (waiting, ended) = (&state["waiting"], &state["terminated"]);
        if HOPELESS.contains(&text(&waiting["reason"])) {
            return Stage::Failed(format!(
                "{}; check the image's name, and that the cluster may pull it",
                reason(waiting)
            ));
        } else if ended["exitCode"].as_i64().is_some_and(|code| code != 0) {
            return Stage::Failed(format!(
                "{}; the image needs /bin/sh, the pod's user a volume that it may write, and another processor an --engine-image",
                reason(ended)
            ));
        }
    }
    match text(&status["phase"]) {
        "Failed" | "Succeeded" => Stage::Failed(reason(status)),
        _ if !main["running"].is_null() => Stage::Ready,
        _ if !first["running"].is_null() => Stage::WantsEngine,
        _ => Stage::Waiting,
    }
}

/// What keeps a waiting pod back, given its events and its claim's, and whether the cluster is at work on that.
pub fn obstacle(pod: &Value, events: &[Value]) -> Option<(String, bool)> {
    let last = |reasons: &[&str]| events.iter().rfind(|event| reasons.contains(&text(&event["reason"])));
    let scheduling =
        items(&pod["status"]["conditions"]).find(|condition| condition["type"] == "PodScheduled");
    if scheduling.is_some_and(|condition| condition["status"] == "True") {
        let stuck = last(&["FailedCreatePodSandBox", "FailedMount"])
            .map(|event| (reason(event), last(&["Pulling", "Pulled"]).is_some()));
        // A volume takes minutes to leave a node that was lost.
        return stuck.or(last(&["FailedAttachVolume"]).map(|event| (reason(event), true)));
    }
    let of_the_claim = last(&["ProvisioningFailed"]).or(last(&["FailedBinding", "ExternalProvisioning"]));
    let is_provisioning = last(&["Provisioning"]).is_some() && last(&["ProvisioningFailed"]).is_none();
    let is_growing = last(&["TriggeredScaleUp", "Nominated"]).is_some();
    let reasons: Vec<String> = scheduling.into_iter().chain(of_the_claim).map(reason).collect();
    (!reasons.is_empty()).then(|| (reasons.join("; "), is_provisioning || is_growing))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_that_is_at_work_is_waited_for() {
        let pod = json!({ "status": { "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }] } });
        let has_hope = |reasons: &[&str]| {
            let events: Vec<Value> = reasons.iter().map(|reason| json!({ "reason": reason })).collect();
            obstacle(&pod, &events).expect("an obstacle").1
        };
        assert!(
            has_hope(&["FailedScheduling", "TriggeredScaleUp"])
                && has_hope(&["ExternalProvisioning", "Provisioning"])
        );
        assert!(
            !has_hope(&["ExternalProvisioning"])
                && !has_hope(&["Provisioning", "ProvisioningFailed"])
                && !has_hope(&[])
        );
    }
}
