// Streams, events, capture and graphs.
//
// Work runs when it is submitted. Only a copy from or to pinned memory runs as late as CUDA lets
// it, so that a missing wait shows.

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "substitute.h"

namespace substitute {

using Graph = std::vector<Work>;
enum CaptureMode { GLOBAL, THREAD_LOCAL, RELAXED };

struct Capture {
    CaptureMode mode;
    std::thread::id thread;
    bool invalidated;
    Graph graph;

    bool began_here() const { return thread == std::this_thread::get_id(); }
};

struct Stream {
    bool blocking;  // Whether it and the legacy stream wait for each other.
    int device;
    std::vector<Work> unfinished;
    std::optional<Capture> capture;
};

struct Event {
    Stream* stream;
    bool captured;
    std::chrono::steady_clock::time_point time;
};

namespace {

// These are never destroyed, since CuPy calls in while the process exits.
Stream* const legacy = new Stream{true};
std::set<Stream*>& streams = *new std::set<Stream*>{legacy};

// The handles 0, 1 and 2 name default streams.
Stream* resolve(Stream* handle) { return uintptr_t(handle) <= 2 ? legacy : handle; }

void finish(Stream* stream) {
    for (Stream* each : streams) {
        const bool implied = each->blocking && stream->blocking;
        if (each == stream || (implied && (each == legacy || stream == legacy)))
            for (const Work& work : std::exchange(each->unfinished, {})) work.run();
    }
}

// Invalidate the captures that `forbid` a call, and fail if there are any.
template <typename Test>
Error refuse_where(Test forbid, Error error, const std::string& name) {
    bool refused = false;
    for (Stream* each : streams)
        if (each->capture && forbid(*each)) refused = each->capture->invalidated = true;
    return refused ? fail(error, name + " is not permitted while a stream is capturing") : SUCCESS;
}

bool blocks_legacy(const Stream& stream) {
    return stream.blocking && stream.device == open_device();
}

Error refuse_if_implicit(Stream* stream) {
    if (stream != legacy) return SUCCESS;
    return refuse_where(blocks_legacy, CAPTURE_IMPLICIT, "using the legacy stream");
}

Error refuse_if_captured(Stream* stream, const std::string& name) {
    TRY(refuse_if_implicit(stream));
    return refuse_where([=](Stream& each) { return &each == stream; }, CAPTURE_UNSUPPORTED, name);
}

Error query(Stream* stream, const std::string& name) {
    TRY(refuse_if_captured(stream, name));
    TRY(refuse_if_unsafe_in_capture(name));
    finish(stream);
    return SUCCESS;
}

Error query(Event* event, const std::string& name) {
    const auto owns = [=](Stream& each) { return event->captured && &each == event->stream; };
    TRY(refuse_where(owns, CAPTURED_EVENT, name));
    TRY(refuse_if_unsafe_in_capture(name));
    if (streams.count(event->stream)) finish(event->stream);
    return SUCCESS;
}

Error invalidated() { return fail(CAPTURE_INVALIDATED, "an earlier error ended the capture"); }

}  // namespace

Error submit(Stream* handle, Work work, bool in_background) {
    Stream* stream = resolve(handle);
    if (!streams.count(stream)) return fail(INVALID_HANDLE, "the stream has been destroyed");
    if (const int device = open_device(); stream != legacy && stream->device != device)
        return fail(INVALID_HANDLE, "the stream belongs to another GPU");
    TRY(refuse_if_implicit(stream));
    if (stream->capture) {
        if (stream->capture->invalidated) return invalidated();
        stream->capture->graph.push_back(std::move(work));
        return SUCCESS;
    }
    count(work.operation);
    finish(stream);
    if (!in_background) return work.run();
    stream->unfinished.push_back(std::move(work));
    return SUCCESS;
}

Error wait_for(Stream* stream, const std::string& name) {
    TRY(query(resolve(stream), name));
    count("kind=wait name=" + name);
    return SUCCESS;
}

Error refuse_if_unsafe_in_capture(const std::string& name) {
    const auto forbids = [](Stream& each) {
        const Capture& capture = *each.capture;
        return capture.mode == GLOBAL || (capture.mode == THREAD_LOCAL && capture.began_here());
    };
    return refuse_where(forbids, CAPTURE_UNSUPPORTED, name);
}

Error refuse_if_capturing_here(const std::string& name) {
    TRY(refuse_if_implicit(legacy));
    const auto began_here = [](Stream& each) { return each.capture->began_here(); };
    return refuse_where(began_here, CAPTURE_UNSUPPORTED, name);
}

void finish_all_streams() {
    for (Stream* each : streams) finish(each);
}

extern "C" {

// For a library that NumPy stands in for.
Error substitute_wait(Stream* stream, const char* name) {
    LOCKED;
    return wait_for(stream, name);
}

Error cudaStreamCreateWithFlags(Stream** stream, unsigned non_blocking) {
    LOCKED;
    streams.insert(*stream = new Stream{!non_blocking, open_device()});
    return SUCCESS;
}

Error cudaStreamCreate(Stream** stream) { return cudaStreamCreateWithFlags(stream, false); }

Error cudaStreamCreateWithPriority(Stream** stream, unsigned flags, int) {
    return cudaStreamCreateWithFlags(stream, flags);
}

Error cudaStreamGetFlags(Stream* stream, unsigned* non_blocking) {
    return *non_blocking = !resolve(stream)->blocking, SUCCESS;
}

// The stream is not deleted, so that no later one has its handle.
Error cudaStreamDestroy(Stream* stream) {
    LOCKED;
    finish(stream);
    streams.erase(stream);
    return SUCCESS;
}

Error cudaStreamSynchronize(Stream* stream) {
    return substitute_wait(stream, "cudaStreamSynchronize");
}

Error cudaStreamQuery(Stream* stream) {
    LOCKED;
    return query(resolve(stream), "cudaStreamQuery");
}

Error cudaDeviceSynchronize() {
    LOCKED;
    const auto is_here = [](Stream& each) { return each.device == open_device(); };
    TRY(refuse_where(is_here, CAPTURE_UNSUPPORTED, "cudaDeviceSynchronize"));
    finish_all_streams();
    count("kind=wait name=cudaDeviceSynchronize");
    return SUCCESS;
}

Error cudaEventCreate(Event** event) { return *event = new Event{}, SUCCESS; }
Error cudaEventCreateWithFlags(Event** event, unsigned) { return cudaEventCreate(event); }
Error cudaEventDestroy(Event* event) { return delete event, SUCCESS; }

Error cudaEventRecord(Event* event, Stream* handle) {
    LOCKED;
    Stream* stream = resolve(handle);
    TRY(refuse_if_implicit(stream));
    *event = {stream, stream->capture.has_value(), std::chrono::steady_clock::now()};
    return SUCCESS;
}

Error cudaEventQuery(Event* event) {
    LOCKED;
    return query(event, "cudaEventQuery");
}

Error cudaEventSynchronize(Event* event) {
    LOCKED;
    TRY(query(event, "cudaEventSynchronize"));
    count("kind=wait name=cudaEventSynchronize");
    return SUCCESS;
}

Error cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return SUCCESS;
}

Error cudaStreamWaitEvent(Stream* handle, Event* event, unsigned) {
    LOCKED;
    Stream* stream = resolve(handle);
    TRY(refuse_if_implicit(stream));
    if (event->captured && event->stream != stream)
        return fail(NOT_SUPPORTED, "the substitute captures only one stream into a graph");
    if (event->captured || !streams.count(event->stream)) return SUCCESS;
    const auto is_waiting = [=](Stream& each) { return &each == stream; };
    TRY(refuse_where(is_waiting, CAPTURE_ISOLATION, "waiting for work outside the capture"));
    finish(event->stream);
    return SUCCESS;
}

Error cudaStreamBeginCapture(Stream* handle, CaptureMode mode) {
    LOCKED;
    Stream* stream = resolve(handle);
    if (stream == legacy) return fail(CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    if (stream->capture) return fail(ILLEGAL_STATE, "the stream is capturing already");
    stream->capture = {mode, std::this_thread::get_id()};
    return SUCCESS;
}

Error cudaStreamIsCapturing(Stream* handle, int* status) {
    LOCKED;
    Stream* stream = resolve(handle);
    for (Stream* each : streams)
        if (stream == legacy && each->capture && blocks_legacy(*each))
            return fail(CAPTURE_IMPLICIT, "a blocking stream is capturing");
    *status = stream->capture ? 1 + stream->capture->invalidated : 0;
    return SUCCESS;
}

Error cudaStreamEndCapture(Stream* handle, Graph** graph) {
    LOCKED;
    *graph = nullptr;
    auto capture = std::exchange(resolve(handle)->capture, std::nullopt);
    if (!capture) return fail(ILLEGAL_STATE, "the stream is not capturing");
    if (capture->mode != RELAXED && !capture->began_here())
        return fail(CAPTURE_WRONG_THREAD, "another thread began the capture");
    if (capture->invalidated) return invalidated();
    *graph = new Graph(std::move(capture->graph));
    return SUCCESS;
}

Error cudaGraphInstantiate(Graph** executable, Graph* graph) {
    return *executable = new Graph(*graph), SUCCESS;
}

Error cudaGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
Error cudaGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }

Error cudaGraphUpload(Graph*, Stream* stream) {
    LOCKED;
    return refuse_if_captured(resolve(stream), "cudaGraphUpload");
}

Error cudaGraphLaunch(Graph* graph, Stream* stream) {
    LOCKED;
    TRY(refuse_if_captured(resolve(stream), "cudaGraphLaunch"));
    const auto replay = [=] {
        for (const Work& work : *graph) {
            count(work.operation, true);
            TRY(work.run());
        }
        return SUCCESS;
    };
    return submit(stream, {"kind=graph_launch", replay});
}

}  // extern "C"
}  // namespace substitute
