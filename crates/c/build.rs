fn main() {
    // A signal handler and the agent's sinks may point into the library, so it is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libkernscope_c.so,-z,nodelete");
}
