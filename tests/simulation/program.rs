//! The program behind `./dev sim`.
//!
//! The simulation replaces the library's private `Host`. So it does not depend on the library, but
//! compiles its modules as its own, and the library has no door for it.

macro_rules! library {
    ($($name:ident $path:literal)*) => {$(
        #[path = $path]
        #[allow(dead_code, unused_imports, reason = "only a part of it is simulated")]
        mod $name;
    )*};
}

library! {
    blocking "../../src/blocking/mod.rs"
    client "../../src/client/mod.rs"
    config "../../src/config/mod.rs"
    engine "../../src/engine/mod.rs"
    error "../../src/error/mod.rs"
    fence "../../src/fence/mod.rs"
    host "../../src/host/mod.rs"
    lease "../../src/lease.rs"
    lock "../../src/lock/mod.rs"
    nodes "../../src/nodes/mod.rs"
    observe "../../src/observe.rs"
    proto "../../src/proto/mod.rs"
    resp "../../src/resp/mod.rs"
    script "../../src/script/mod.rs"
    sync "../../src/sync.rs"
    testing "../../src/testing/mod.rs"
    token "../../src/token.rs"
}

#[path = "mod.rs"]
mod simulation;

// What lib.rs has at the library's root.
use {client::*, config::*, error::*, lease::*, lock::*, token::*};

/// With the system's allocator, a seed spends a fifth of its time allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    simulation::command::main()
}
