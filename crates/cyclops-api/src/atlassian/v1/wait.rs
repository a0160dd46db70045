use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::wire::{apply, object, open_enum};

open_enum! {
    /// The sort of thing that is waited for.
    pub enum WaitReason {
        /// The selected nodes and the cloud groups do not agree yet.
        Validation = "Validation",
        /// An earlier request is working on one of the groups.
        OtherRequest = "OtherRequest",
        /// The cloud has yet to answer, or to do as it was asked.
        Cloud = "Cloud",
        /// The API server has yet to take a change.
        ApiServer = "ApiServer",
        /// The API server refuses a change, as for want of a permission or because of a webhook.
        Refused = "Refused",
        /// The replacement has not joined, or is not fit for use yet.
        Replacement = "Replacement",
        /// A health check or a pre-termination check has yet to pass.
        Check = "Check",
        /// A hook of the drain has yet to answer.
        Hook = "Hook",
        /// The drain policy spares a pod.
        SparedPod = "SparedPod",
        /// As many other nodes as the request, or the operator, allows are ahead of this one.
        Concurrency = "Concurrency",
        /// The request is paused.
        Paused = "Paused",
        /// The request's schedule is closed.
        Schedule = "Schedule",
        /// The request's first nodes are soaking.
        Canary = "Canary",
        /// A second pod of a single-replica Deployment has yet to be Ready.
        StandIn = "StandIn",
        /// An ApplicationDisruptionBudget or a NodeDisruptionBudget has yet to let the node go.
        Grant = "Grant",
        /// The Wait method is waiting for a pod to end.
        ProtectedPod = "ProtectedPod",
        /// A PodDisruptionBudget allows no eviction now.
        DisruptionBudget = "DisruptionBudget",
        /// The API server refuses an eviction for another reason.
        EvictionRefused = "EvictionRefused",
        /// Evicted pods are shutting down.
        PodShutdown = "PodShutdown",
        /// A finalizer keeps an evicted pod from going.
        PodFinalizer = "PodFinalizer",
        /// Pods are placed on the node in spite of its cordon.
        ReturningPod = "ReturningPod",
        /// The node has data that nobody has allowed to be lost.
        LocalVolume = "LocalVolume",
        /// No other node that can use a pod's volume has room for the pod.
        ZonalVolume = "ZonalVolume",
        /// Volumes are still attached to the node.
        VolumeDetachment = "VolumeDetachment",
        /// Load balancers still need the node.
        LoadBalancer = "LoadBalancer",
        /// The instance is shutting down.
        Termination = "Termination",
        /// A workload has fewer Ready pods than before the drain.
        Recovery = "Recovery",
        /// A cloud group is being put back as it was.
        Rollback = "Rollback",
        /// An object cannot be read, or holds what only a later version knows.
        Unreadable = "Unreadable",
        /// No other node can take a pod, or the scheduler has found none for one that was evicted.
        Unschedulable = "Unschedulable",
        /// A missing permission, a protection or a group's settings would keep nodes from being replaced.
        /// In place: a PodTemplate is missing, or the API server would refuse its Job.
        Preflight = "Preflight",
        /// Something else, such as an instance refresh, is replacing a group's instances.
        OtherRoll = "OtherRoll",
        /// Without the node, its group would terminate another to even out its zones.
        ZoneBalance = "ZoneBalance",
        /// In place: the work Job is running.
        Work = "Work",
        /// In place: the node has yet to report a new boot ID.
        Reboot = "Reboot",
        /// In place: a Job cannot start, or the reboot Job has failed.
        Job = "Job",
        /// In place: the node is not fit for use yet.
        Proof = "Proof",
        /// In place: the node is not Ready, or too many others are not.
        NodeDown = "NodeDown",
        /// In place: the node stays cordoned until a person retries or releases it.
        Stranded = "Stranded",
    }
}

/// Something that is waited for.
#[apply(object)]
pub struct Wait {
    /// The node that waits. Absent if the request as a whole does.
    pub node: Option<String>,
    /// The sort of thing that is waited for, such as Replacement or DisruptionBudget.
    pub reason: WaitReason,
    /// Exactly what is waited for.
    pub message: String,
    /// When the wait began.
    pub since: Option<Time>,
}
