;; The first version of WASI, as far as Go's runtime and standard library import it. `berth plugin
;; build` links this into a Go module to make a component.
;;
;; Only output and randomness reach the host. The clocks do not, because Go's garbage collector reads
;; them while the host passes arguments in, when a component may not call out.
(module
  (import "env" "memory" (memory 0))
  (import "wasi:cli/stderr@0.2.0" "get-stderr" (func $get_stderr (result i32)))
  (import "wasi:io/streams@0.2.0" "[method]output-stream.blocking-write-and-flush"
    (func $write (param i32 i32 i32 i32)))
  (import "wasi:random/random@0.2.0" "get-random-u64" (func $random (result i64)))

  (global $stderr (mut i32) (i32.const -1))
  (global $wall_ns (mut i64) (i64.const 0))
  ;; The runtime needs a monotonic clock that advances, so each reading adds a microsecond.
  (global $monotonic_ns (mut i64) (i64.const 0))

  (func (export "berth_set_time") (param $ms i64)
    (global.set $wall_ns (i64.mul (local.get $ms) (i64.const 1_000_000))))

  (func (export "clock_time_get") (param $is_monotonic i32) (param i64) (param $time i32) (result i32)
    (global.set $monotonic_ns (i64.add (global.get $monotonic_ns) (i64.const 1000)))
    (i64.store (local.get $time)
      (select (global.get $monotonic_ns) (global.get $wall_ns) (local.get $is_monotonic)))
    (i32.const 0))

  ;; A sleep moves the monotonic clock by the timeout of its first subscription, and returns at once.
  (func (export "poll_oneoff") (param $subscriptions i32) (param i32 i32) (param $events i32) (result i32)
    (global.set $monotonic_ns
      (i64.add (global.get $monotonic_ns) (i64.load offset=24 (local.get $subscriptions))))
    (i32.store (local.get $events) (i32.const 0))
    (i32.const 0))

  ;; Writes the first buffer, which is all that Go passes.
  (func (export "fd_write") (param i32) (param $buffers i32) (param i32) (param $written i32) (result i32)
    (if (i32.lt_s (global.get $stderr) (i32.const 0))
      (then (global.set $stderr (call $get_stderr))))
    ;; The result goes to the address 1024. Go leaves the first 4 KiB of its memory unused.
    (call $write (global.get $stderr)
      (i32.load (local.get $buffers)) (i32.load offset=4 (local.get $buffers)) (i32.const 1024))
    (i32.store (local.get $written) (i32.load offset=4 (local.get $buffers)))
    (i32.const 0))

  (func (export "random_get") (param $buffer i32) (param $left i32) (result i32)
    (loop $next
      (if (local.get $left)
        (then
          (local.set $left (i32.sub (local.get $left) (i32.const 1)))
          (i64.store8 (i32.add (local.get $buffer) (local.get $left)) (call $random))
          (br $next))))
    (i32.const 0))

  (func (export "proc_exit") (param i32) unreachable)
  (func (export "sched_yield") (result i32) (i32.const 0))

  ;; There are no arguments and no environment.
  (func (export "args_sizes_get") (export "environ_sizes_get") (param $count i32) (param $bytes i32) (result i32)
    (i32.store (local.get $count) (i32.const 0))
    (i32.store (local.get $bytes) (i32.const 0))
    (i32.const 0))
  (func (export "args_get") (export "environ_get") (param i32 i32) (result i32) (i32.const 0))

  ;; There are no files and no sockets, so the rest answer 8, which is a bad file descriptor.
  (func (export "fd_close") (export "fd_sync") (param i32) (result i32) (i32.const 8))
  (func (export "fd_fdstat_get") (export "fd_fdstat_set_flags") (export "fd_filestat_get")
    (export "fd_prestat_get") (export "sock_shutdown")
    (param i32 i32) (result i32) (i32.const 8))
  (func (export "fd_prestat_dir_name") (export "path_create_directory") (export "path_remove_directory")
    (export "path_unlink_file") (export "sock_accept")
    (param i32 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_read") (param i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "path_filestat_get") (export "path_symlink") (param i32 i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "path_readlink") (export "path_rename") (param i32 i32 i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "path_link") (param i32 i32 i32 i32 i32 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_filestat_set_size") (param i32 i64) (result i32) (i32.const 8))
  (func (export "fd_seek") (param i32 i64 i32 i32) (result i32) (i32.const 8))
  (func (export "fd_fdstat_set_rights") (param i32 i64 i64) (result i32) (i32.const 8))
  (func (export "fd_pread") (export "fd_pwrite") (export "fd_readdir")
    (param i32 i32 i32 i64 i32) (result i32) (i32.const 8))
  (func (export "path_filestat_set_times") (param i32 i32 i32 i32 i64 i64 i32) (result i32) (i32.const 8))
  (func (export "path_open") (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32) (i32.const 8)))
