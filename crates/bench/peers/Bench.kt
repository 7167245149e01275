// The headline workloads on kotlinx.coroutines. Arguments: workload names (none: all).
import kotlinx.coroutines.*
import kotlinx.coroutines.channels.*
import kotlinx.coroutines.flow.*
import kotlinx.coroutines.sync.*
import java.io.File
import java.util.concurrent.atomic.AtomicInteger

const val HOUR = 3_600_000L
typealias Body = suspend CoroutineScope.() -> Unit

/** The median of seven runs after four that warm the JIT, per operation. */
fun median(ops: Int, run: suspend CoroutineScope.() -> Long) =
    List(11) { runBlocking(Dispatchers.Default, run) }.drop(4).sorted()[3].toDouble() / ops

fun timed(ops: Int, body: Body) = {
    median(ops) { val start = System.nanoTime(); coroutineScope(body); System.nanoTime() - start }
}

fun CoroutineScope.many(n: Int, body: Body) = repeat(n) { launch(block = body) }

suspend fun tree(first: Long, size: Long): Long = if (size == 1L) first else coroutineScope {
    List(10) { async { tree(first + it * size / 10, size / 10) } }.awaitAll().sum()
}

suspend fun CoroutineScope.sleepers(n: Int): Job {
    val started = AtomicInteger()
    val parent = launch { many(n) { started.incrementAndGet(); delay(HOUR) } }
    while (started.get() < n) delay(5)
    delay(20)
    return parent
}

fun heap(): Long { System.gc(); Thread.sleep(200); return Runtime.getRuntime().run { totalMemory() - freeMemory() } }
fun numbers(n: Long) = flow { for (i in 0 until n) emit(i) }
val file = File.createTempFile("bench", null).apply { writeBytes(ByteArray(4096)); deleteOnExit() }

val workloads = mapOf(
    "memory" to { runBlocking(Dispatchers.Default) { val before = heap(); val all = sleepers(1_000_000); ((heap() - before) / 1e6).also { all.cancel() } } },
    "launch_join" to timed(100_000) { many(100_000) { } },
    "tree" to timed(1_111_110) { check(tree(0, 1_000_000) == 499_999_500_000) },
    "request" to timed(128_000) {
        many(64) { repeat(2000) { check(withTimeout(10_000) { List(3) { async { yield(); it } }.awaitAll().sum() } == 3) } }
    },
    "cancel" to { median(100_000) { val all = sleepers(100_000); val start = System.nanoTime(); all.cancelAndJoin(); System.nanoTime() - start } },
    "yield" to timed(1_000_000) { many(100) { repeat(10_000) { yield() } } },
    "io_hop" to timed(50_000) { repeat(50_000) { withContext(Dispatchers.IO) { it } } },
    "io_files" to timed(32_000) { many(64) { repeat(500) { check(withContext(Dispatchers.IO) { file.readBytes() }.size == 4096) } } },
    "io_sleepy" to timed(6400) { many(64) { repeat(100) { withContext(Dispatchers.IO) { java.util.concurrent.locks.LockSupport.parkNanos(500_000) } } } },
    "ping_pong" to timed(100_000) {
        val there = Channel<Int>()
        val back = Channel<Int>()
        launch { for (x in there) back.send(x) }
        repeat(100_000) { there.send(it); check(back.receive() == it) }
        there.close()
    },
    "mpmc" to timed(1_000_000) {
        val channel = Channel<Int>(64)
        val sums = List(4) { async { var sum = 0L; for (x in channel) sum += x; sum } }
        coroutineScope { many(4) { repeat(250_000) { channel.send(it) } } }
        channel.close()
        check(sums.awaitAll().sum() == 124_999_500_000)
    },
    "mutex" to timed(640_000) {
        val mutex = Mutex()
        var count = 0
        coroutineScope { many(64) { repeat(10_000) { mutex.withLock { count++ } } } }
        check(count == 640_000)
    },
    "flow_chain" to timed(5_000_000) { check(numbers(5_000_000).map { it * 3 }.filter { it % 2 == 0L }.fold(0L, Long::plus) == 18_749_992_500_000) },
    "flow_buffer" to timed(1_000_000) { check(numbers(1_000_000).buffer(64).fold(0L, Long::plus) == 499_999_500_000) },
    "broadcast" to timed(1_600_000) {
        val shared = MutableSharedFlow<Int>(extraBufferCapacity = 64)
        many(16) { shared.take(100_000).collect() }
        shared.subscriptionCount.first { it == 16 }
        repeat(100_000) { shared.emit(it) }
    },
)

fun main(args: Array<String>) {
    for ((name, run) in workloads) if (args.isEmpty() || name in args)
        println("""{"workload":"$name","impl":"kotlin","value":${Math.round(run() * 10) / 10.0}}""")
}
