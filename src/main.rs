//! The `crownscape` command.

// Generating a tree allocates and frees megabytes, which the system allocator returns to the kernel each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    crownscape::run()
}
