// Makes the clocks that count from the start of the process count from the start of the call.
// `process.uptime()` and `process.hrtime()` go by `performance.now()`.

const { now, mark, measure } = Performance.prototype;
const processOrigin = performance.timeOrigin;
/** How long the process had run when the call came. */
let waitedMs = 0;

export function restartClocks(): void {
  waitedMs = now.call(performance);
}

Object.defineProperty(Performance.prototype, "timeOrigin", { get: () => processOrigin + waitedMs });

// Left to themselves, `mark` and `measure` would read the process's clock.
Object.assign(Performance.prototype, {
  now(): number {
    return now.call(performance) - waitedMs;
  },

  mark(name: string, options?: PerformanceMarkOptions): PerformanceMark {
    return mark.call(performance, name, { ...options, startTime: options?.startTime ?? this.now() });
  },

  measure(name: string, from?: string | PerformanceMeasureOptions, endMark?: string): PerformanceMeasure {
    const options = typeof from === "string" ? { start: from } : { ...from };
    const hasEnd = (endMark ?? options.end) !== undefined ||
      (options.start !== undefined && options.duration !== undefined);
    return Reflect.apply(
      measure,
      performance,
      hasEnd ? [name, from, endMark] : [name, { ...options, end: this.now() }],
    );
  },
});
