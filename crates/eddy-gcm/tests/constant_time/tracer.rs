//! Steps through a child process with ptrace, and records what its timing can depend on.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{self, Command};

use iced_x86::{Decoder, Instruction, InstructionInfoFactory, Register, RflagsBits, UsedMemory};
use nix::libc::user_regs_struct;
use nix::sys::ptrace;
use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

/// In the environment of the process that is traced.
pub(crate) const CHILD: &str = "EDDY_GCM_TRACED";

/// iced's name for each arithmetic flag, and its bit in RFLAGS.
const FLAGS: [(u32, u64); 5] = [
    (RflagsBits::CF, 1),
    (RflagsBits::PF, 1 << 2),
    (RflagsBits::ZF, 1 << 6),
    (RflagsBits::SF, 1 << 7),
    (RflagsBits::OF, 1 << 11),
];

/// In the child: runs `work` between the two signals that mark a trace.
#[inline(never)]
pub(crate) fn traced(work: &dyn Fn()) {
    raise(Signal::SIGUSR1).unwrap();
    work();
    raise(Signal::SIGUSR2).unwrap();
}

/// One instruction, as it ran.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Step {
    at: u64,
    addresses: Vec<u64>,
    /// At a conditional branch, all flags of its comparison. They show a dependence on data even if
    /// the branch always goes the same way.
    flags: Option<u64>,
}

pub(crate) struct Trace(Vec<Step>);

impl Trace {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Traces of different lengths differ in a step too, since each ends in the same place.
    pub(crate) fn first_difference<'a>(&'a self, other: &'a Self) -> Option<(&'a Step, &'a Step)> {
        self.0.iter().zip(&other.0).find(|(own, other)| own != other)
    }
}

pub(crate) struct Child {
    process: process::Child,
    decoded: HashMap<u64, (Instruction, Vec<UsedMemory>)>,
}

impl Child {
    pub(crate) fn start() -> Self {
        let process = Command::new(std::env::current_exe().unwrap()).env(CHILD, "1").spawn();
        Self { process: process.unwrap(), decoded: HashMap::new() }
    }

    pub(crate) fn finish(mut self) {
        assert!(self.process.wait().unwrap().success());
    }

    pub(crate) fn next_trace(&mut self) -> Trace {
        let pid = Pid::from_raw(self.process.id() as i32);
        assert_eq!(waitpid(pid, None), Ok(WaitStatus::Stopped(pid, Signal::SIGUSR1)));
        let (mut steps, mut written_flags) = (Vec::new(), 0);
        loop {
            ptrace::step(pid, None).unwrap();
            match waitpid(pid, None).unwrap() {
                WaitStatus::Stopped(_, Signal::SIGTRAP) => {}
                WaitStatus::Stopped(_, Signal::SIGUSR2) => break,
                other => panic!("the child: {other:?}"),
            }
            let registers = ptrace::getregs(pid).unwrap();
            let at = registers.rip;
            let (instruction, memory) = self.decoded.entry(at).or_insert_with(|| decode(pid, at));
            let address =
                |it: &UsedMemory| it.virtual_address(0, |name, _, _| value(&registers, name));
            steps.push(Step {
                at,
                addresses: memory
                    .iter()
                    .map(|it| address(it).expect("no gather or scatter"))
                    .collect(),
                flags: instruction
                    .is_jcc_short_or_near()
                    .then_some(registers.eflags & written_flags),
            });
            if instruction.rflags_modified() != 0 {
                let written =
                    FLAGS.iter().filter(|(name, _)| instruction.rflags_written() & name != 0);
                written_flags = written.map(|(_, bit)| bit).sum();
            }
        }
        ptrace::cont(pid, None).unwrap();
        Trace(steps)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
    }
}

fn decode(pid: Pid, at: u64) -> (Instruction, Vec<UsedMemory>) {
    let mut code = [0; 15];
    File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut code, at).unwrap();
    let instruction = Decoder::with_ip(64, &code, at, 0).decode();
    assert!(!instruction.is_invalid(), "{code:x?}");
    (instruction, InstructionInfoFactory::new().info(&instruction).used_memory().to_vec())
}

/// A segment's base is the same in every run, so it counts as zero.
fn value(r: &user_regs_struct, name: Register) -> Option<u64> {
    let by_number = [
        r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12,
        r.r13, r.r14, r.r15,
    ];
    let general = || by_number[name.full_register().number()];
    name.is_gpr().then(general).or(name.is_segment_register().then_some(0))
}
