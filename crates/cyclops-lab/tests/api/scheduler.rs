//! The placement model, beside the real kube-scheduler.

use cyclops_lab::{Result, compare::scheduler};

#[tokio::test]
async fn the_model_and_the_scheduler_agree_on_random_pods() -> Result<()> {
    let tally = scheduler::compare(0..10).await?;
    assert!(tally.false_refusals.is_empty() && tally.false_hopes.is_empty(), "{tally}");
    assert!(tally.placed > 100 && tally.preempting > 0 && tally.unknown > 0, "{tally}");
    // Every rule but NotReady and NodeName, which a pod that is made by hand cannot meet here.
    assert_eq!(tally.rules.len(), 11, "{tally}");
    Ok(())
}
