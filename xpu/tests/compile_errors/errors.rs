//! What rustc says about a wrong kernel or launch. `TRYBUILD=overwrite` rewrites the expected messages.

#[path = "../support/harness.rs"]
mod harness;

#[test]
fn each_error_points_at_its_cause_and_says_what_to_write() {
    if !["", "none"].contains(&&*harness::setup()) {
        return harness::skip("it needs no driver");
    }
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
