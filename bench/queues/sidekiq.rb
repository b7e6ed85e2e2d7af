# Adds JOBS jobs from five threads while Sidekiq's own worker does them. Prints the seconds until the last is done.
require "sidekiq"

Redis.silence_deprecations = true
Sidekiq.logger.level = Logger::WARN
JOBS = ENV.fetch("JOBS").to_i
redis = { url: "redis://127.0.0.1:#{ENV.fetch("PORT")}" }
Sidekiq.configure_server { |config| config.redis = redis }
Sidekiq.configure_client { |config| config.redis = redis }

class Count
  include Sidekiq::Worker

  @left = JOBS + 1
  @lock = Mutex.new

  # The first job shows that the worker has started.
  def self.note_done
    puts "reached" if [JOBS, 0].include?(@lock.synchronize { @left -= 1 })
    $stdout.flush
  end

  def perform(_number)
    Count.note_done
  end
end

if __FILE__ == $PROGRAM_NAME
  start = "cli = Sidekiq::CLI.instance; cli.parse; cli.run"
  worker = IO.popen([RbConfig.ruby, "-r", "sidekiq/cli", "-e", start, "--", "-r", __FILE__])
  await_worker = -> { worker.each_line.find { |line| line == "reached\n" } or raise "the worker has ended" }
  begin
    Count.perform_async(0)
    await_worker.call
    began = Time.now
    (1..JOBS).each_slice(JOBS.fdiv(5).ceil).map do |numbers|
      Thread.new { numbers.each { |number| Count.perform_async(number) } }
    end.each(&:join)
    await_worker.call
    puts Time.now - began
  ensure
    Process.kill("KILL", worker.pid)
  end
end
