//! Checks in the machine code that no secret reaches a branch or an address.
//!
//! A child process does the same work with several secrets, one instruction at a time. Whatever
//! differs between those runs depends on the secret. Valgrind cannot do this, since it lacks VAES.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod tracer;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod work;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn main() {
    let subjects = work::subjects();
    if std::env::var_os(tracer::CHILD).is_some() {
        nix::sys::ptrace::traceme().expect("this test needs ptrace, which some containers forbid");
        return subjects.iter().for_each(work::Subject::run_for_tracer);
    }
    if eddy_gcm::Kernel::available().next().is_none() {
        println!("This processor has no kernel to check.");
    }
    let mut child = tracer::Child::start();
    for subject in subjects {
        let first = child.next_trace();
        let others: Vec<_> = (1..work::SECRETS).map(|_| child.next_trace()).collect();
        let difference = others.iter().find_map(|other| first.first_difference(other));
        println!("{}: {} instructions, difference: {difference:x?}", subject.name, first.len());
        assert_eq!(difference.is_some(), subject.leaks, "{}", subject.name);
    }
    child.finish();
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn main() {}
