import java.lang.instrument.ClassFileTransformer;
import java.lang.instrument.Instrumentation;
import java.security.ProtectionDomain;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.Label;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/**
 * A Java agent that binds every socket meant for all interfaces to one loopback address instead.
 * MapReduce's shuffle and master have no setting for that.
 */
public final class Loopback implements ClassFileTransformer {
  private static final String ADDRESS = "java/net/InetAddress";

  /** That of the method in sun.nio.ch.Net through which every bind goes. */
  private static final String BIND =
      "(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;L" + ADDRESS + ";I)V";

  private final String address;
  private boolean changed;

  private Loopback(String address) {
    this.address = address;
  }

  /** The agent's argument is the address. If this throws, the JVM does not start. */
  public static void premain(String address, Instrumentation jvm) throws Exception {
    Class<?> net = Class.forName("sun.nio.ch.Net", false, null);
    Loopback agent = new Loopback(address);
    jvm.addTransformer(agent, true);
    jvm.retransformClasses(net);
    jvm.removeTransformer(agent);
    if (!agent.changed) {
      throw new IllegalStateException("this JVM's sockets cannot be kept to loopback");
    }
  }

  @Override
  public byte[] transform(
      ClassLoader loader, String name, Class<?> loaded, ProtectionDomain domain, byte[] bytes) {
    if (loaded == null) {
      return null;
    }
    ClassWriter writer = new ClassWriter(0);
    ClassVisitor visitor =
        new ClassVisitor(Opcodes.ASM9, writer) {
          @Override
          public MethodVisitor visitMethod(
              int access, String method, String type, String signature, String[] thrown) {
            MethodVisitor code = super.visitMethod(access, method, type, signature, thrown);
            return method.equals("bind") && type.equals(BIND) ? new Bind(code) : code;
          }
        };
    new ClassReader(bytes).accept(visitor, 0);
    return writer.toByteArray();
  }

  /** Starts the method by replacing its third argument, if that is the wildcard address. */
  private final class Bind extends MethodVisitor {
    Bind(MethodVisitor code) {
      super(Opcodes.ASM9, code);
    }

    @Override
    public void visitCode() {
      super.visitCode();
      Label chosen = new Label();
      visitVarInsn(Opcodes.ALOAD, 2);
      visitMethodInsn(Opcodes.INVOKEVIRTUAL, ADDRESS, "isAnyLocalAddress", "()Z", false);
      visitJumpInsn(Opcodes.IFEQ, chosen);
      visitLdcInsn(address);
      visitMethodInsn(
          Opcodes.INVOKESTATIC,
          ADDRESS,
          "getByName",
          "(Ljava/lang/String;)L" + ADDRESS + ";",
          false);
      visitVarInsn(Opcodes.ASTORE, 2);
      visitLabel(chosen);
      visitFrame(Opcodes.F_SAME, 0, null, 0, null);
      changed = true;
    }
  }
}
